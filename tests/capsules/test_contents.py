import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest

from firstfault.capsules.agreement import Likeness, buffer_agreement
from firstfault.capsules.format import CapturedBuffer
from firstfault.capsules.upstream import trace_inputs

FLOATS = np.random.default_rng(0).uniform(1, 9, 1000).astype(np.float32)
COUNTS = np.arange(1000, dtype=np.int32)


def changed(values, at, to):
    values = values.copy()
    values[at] = to
    return values


PAIRS = [
    (FLOATS, FLOATS, Likeness.IDENTICAL),
    (FLOATS, np.nextafter(FLOATS, np.float32(10)), Likeness.ROUNDING),
    (FLOATS.astype(np.float16), np.nextafter(FLOATS.astype(np.float16), np.float16(10)), Likeness.ROUNDING),
    (COUNTS, COUNTS[::-1], Likeness.ORDER),
    (FLOATS, changed(FLOATS, 7, 0), Likeness.DIFFERENT),
    (FLOATS, changed(FLOATS, 7, np.nan), Likeness.DIFFERENT),
    (COUNTS.astype("f4"), changed(COUNTS.astype("f4"), 256, 258), Likeness.DIFFERENT),
    (COUNTS, changed(COUNTS, 7, 8), Likeness.DIFFERENT),
    (COUNTS + 600_000, changed(COUNTS + 600_000, 7, 600_008), Likeness.DIFFERENT),
]


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(("one", "other", "likeness"), PAIRS)
def test_results_agree_only_up_to_rounding_and_order(tmp_path, one, other, likeness, declared):
    (tmp_path / "one").write_bytes(one.tobytes())
    (tmp_path / "other").write_bytes(other.tobytes())
    buffer = CapturedBuffer(name="x", file="x", size=one.nbytes, dtype=one.dtype.name if declared else None)
    assert buffer_agreement(buffer, tmp_path / "one", tmp_path / "other").likeness is likeness


def test_the_recorder_judges_two_results_alike_with_no_types(tmp_path):
    recorder = Path(__file__).parents[2] / "native/recorder"
    source = recorder / "record/compare_results.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-I", recorder, source, "-o", tmp_path / "disagree.so"], check=True)
    disagree = ctypes.CDLL(str(tmp_path / "disagree.so")).results_differ
    disagree.restype = ctypes.c_bool
    found = [disagree(one.tobytes(), other.tobytes(), ctypes.c_size_t(one.nbytes)) for one, other, _ in PAIRS]
    assert found == [likeness is Likeness.DIFFERENT for _, _, likeness in PAIRS]


def test_bad_inputs_are_flagged_first_and_good_ones_not(make_capsule):
    bad = changed(changed(FLOATS, [4, 9], np.nan), 500, -np.inf)
    capsule = make_capsule({"written_by": "fill, launch 2"}, good=FLOATS, bits=bad.view(np.int32), bad=bad)
    first, *others = trace_inputs(capsule)[0].lines
    assert first.endswith("last written by fill, launch 2; 2 NaN, the first at index 4; 1 Inf, the first at index 500")
    assert [line.endswith("launch 2") for line in others] == [True, True]


def test_the_poison_in_never_written_bytes_is_not_the_programs_nan(make_capsule):
    capsule = make_capsule({"unwritten": [(8, 16)]}, x=changed(FLOATS, [2, 3, 4], np.nan))
    assert (
        "8 bytes, from offset 8, were never written; 1 NaN, the first at index 4" in trace_inputs(capsule)[0].lines[0]
    )


def test_a_buffer_of_no_known_type_is_flagged_with_a_condition(make_capsule):
    capsule = make_capsule({"dtype": None}, x=changed(FLOATS, 3, np.inf))
    assert "1 NaN or Inf if it is float32" in trace_inputs(capsule)[0].lines[0]
