"""Steps 6 and 7: dumps, overflow and the capsule."""

import json
import struct
import subprocess
import sys
import tarfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascend.samples import (
    KERNEL,
    described,
    dump_bytes,
    fault,
    field,
    graph_node,
    overflow_payload,
    said,
    to_fractals,
    write,
    write_dump,
    write_graph,
    write_kernel,
    write_overflow,
    write_plog,
)
from firstfault import explain
from firstfault.capsules.format import open_capsule
from firstfault.model.errors import InputError
from firstfault.platforms.ascend.files import dump, overflow_record

GOOD = np.arange(6, dtype=np.float16).reshape(2, 3)


def holding(value):
    array = GOOD.copy()
    array[1, 1] = value
    return array


def test_the_oldest_dumps_hold_their_data_in_the_header(tmp_path):
    output = field(1, 2) + field(3, field(1, 2) + field(1, 3)) + field(5, GOOD.tobytes())
    (path := tmp_path / "old").write_bytes(field(1, "1.0") + field(3, output))
    assert np.array_equal(dump.read(path).tensors[0].values(), GOOD)


@given(st.data())
def test_a_cut_or_damaged_dump_is_refused_or_read_but_never_crashes(tmp_path_factory, data):
    whole = dump_bytes("node", [GOOD], [(to_fractals(GOOD), "FRACTAL_NZ", GOOD.shape)], [GOOD])
    path = tmp_path_factory.mktemp("dump") / "Op.node.1.2.1740000000000000"
    path.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    with pytest.raises(InputError, match="is cut off"):
        dump.read(path)
    at = data.draw(st.integers(0, 70))
    path.write_bytes(whole[:at] + data.draw(st.binary(min_size=1, max_size=1)) + whole[at + 1 :])
    assert explain(path).summary


def test_a_cut_off_dump_is_inconclusive(tmp_path):
    path = write_dump(tmp_path, "a", 1, [GOOD], [GOOD])
    path.write_bytes(path.read_bytes()[:-5])
    verdict = explain(tmp_path)
    assert (verdict.outcome, "is cut off" in verdict.summary) == ("inconclusive", True)


def test_both_layouts_of_an_overflow_record():
    (new,) = overflow_record.parse(overflow_payload(9, 0x420, version=1))
    assert (new.stream, new.task, new.block, len(new.kinds)) == (2, 9, 5, 2)
    old = bytearray(2048)
    struct.pack_into("<3Q", old, 128, 1, 4, 11)
    struct.pack_into("<Q", old, 768, 3 << 16)
    (found,) = overflow_record.parse(bytes(old))
    assert (found.unit, found.stream, found.task, found.kinds) == ("L2 atomic add", 4, 11, ["NaN in the source"])
    assert overflow_record.parse(overflow_payload(9, 0)) == overflow_record.parse(bytes(2048)) == []
    with pytest.raises(ValueError, match="newer"):
        overflow_record.parse(overflow_payload(9, 0x20, version=2))


def write_network(folder, value):
    write_dump(folder, "net/other", 1, [GOOD], [GOOD])
    write_dump(folder, "net/exp", 2, [GOOD], [holding(value)])
    write_dump(folder, "net/add", 3, [GOOD, holding(value)], [holding(value)])
    write_dump(folder, "net/sum", 4, [holding(value)], [holding(value)])
    return write_graph(
        folder,
        graph_node("data", "Data"),
        graph_node("net/other", sources=["data:0"]),
        graph_node("net/exp", sources=["data:0"]),
        graph_node("net/reshape", sources=["net/exp:0"]),
        graph_node("net/add", sources=["net/other:0", "net/reshape:0", "data:-1"]),
        graph_node("net/sum", sources=["net/add:0"]),
    )


@pytest.mark.parametrize("value", [np.inf, 65504])
def test_an_overflow_is_followed_upstream_to_the_node_with_good_inputs(tmp_path, value):
    write_network(tmp_path, value)
    write_overflow(tmp_path, 4)
    write_overflow(tmp_path, 6)
    verdict = explain(tmp_path)
    assert (verdict.fault.cause, verdict.fault.operator) == ("non-finite", "net/exp")
    assert "floating-point overflow" in said(verdict, "overflow")
    assert said(verdict, "upstream") == "net/sum <- net/add <- net/exp"


def test_without_the_graph_the_walk_says_what_it_needs(tmp_path):
    write_network(tmp_path, np.inf).unlink()
    write_overflow(tmp_path, 4)
    verdict = explain(tmp_path)
    assert verdict.fault.operator == "net/sum"
    assert "DUMP_GE_GRAPH" in verdict.not_checked[0]


@pytest.mark.parametrize(("value", "operator"), [(np.nan, "net/exp"), (7, None), (-np.inf, None)])
def test_without_a_record_the_first_dump_with_nan_is_named(tmp_path, value, operator):
    write_network(tmp_path, value)
    verdict = explain(tmp_path)
    assert (verdict.fault and verdict.fault.operator, verdict.outcome) == (operator, "fault" if operator else "clean")
    assert ("the first nan at [1,1]" in said(verdict, "dump")) is bool(operator)


@pytest.mark.parametrize(("value", "outcome"), [(np.inf, "fault"), (1, "clean")])
def test_on_chip_data_is_searched_but_padding_is_not(tmp_path, value, outcome):
    write_dump(tmp_path, "fc", 1, [(to_fractals(GOOD), "FRACTAL_NZ", GOOD.shape)], [GOOD], [holding(value)])
    verdict = explain(tmp_path)
    assert verdict.outcome == outcome
    assert ("the first inf at [4]" in said(verdict, "dump")) is (outcome == "fault")


@pytest.mark.parametrize(("peak", "near"), [(3.3e38, True), (65504, False)])
def test_bfloat16_is_measured_against_its_own_limit(tmp_path, peak, near):
    write_dump(tmp_path, "a", 1, [GOOD], [np.array([peak, np.nan], ml_dtypes.bfloat16)])
    assert ("near the type's limit" in said(explain(tmp_path), "dump")) is near


def test_a_renamed_dump_is_found_through_its_mapping(tmp_path):
    path = write_dump(tmp_path, "long", 1, [GOOD], [holding(np.nan)])
    write(tmp_path / "mapping.csv", f"1234567890123456,{path.name}")
    path.rename(tmp_path / "1234567890123456")
    assert explain(tmp_path).fault.operator == "long"


def write_bundle(folder, first=GOOD):
    tensors = [
        "input:0;shape:[2,3];format:ND;dtype:DT_FLOAT16;addr:0x1000;size:12 bytes",
        "output:0;shape:[2,3];format:ND;dtype:DT_FLOAT16;addr:0x2000;size:12 bytes",
        # The second argument is an axis, which lies among the arguments themselves.
        "args before execute(0 to 3): 0x1000 0x12c100000018 0x2000 0x5",
    ]
    write_plog(folder, fault(), described(*tensors))
    write_dump(folder, "scale", 9, [first], [GOOD], tiling=b"\1\0\0\0")
    write_kernel(folder)
    return folder


@pytest.mark.parametrize(("first", "flagged"), [(GOOD, False), (holding(np.nan), True)])
def test_the_failed_tasks_dump_is_summarised(tmp_path, first, flagged):
    verdict = explain(write_bundle(tmp_path / "bundle", first))
    assert verdict.fault.cause == "illegal-address"
    assert "from 0 to 5" in said(verdict, "dump")
    assert ("input 0" in said(verdict, "bad input")) is flagged


def test_the_capsule_is_whole_and_the_input_untouched(tmp_path):
    bundle = write_bundle(tmp_path / "bundle")
    given_files = sorted(bundle.rglob("*"))
    with tarfile.open(tmp_path / "bundle.tar.gz", "w:gz") as archive:
        archive.add(bundle, "bundle")
    reproducer = explain(bundle).reproducer
    assert explain(tmp_path / "bundle.tar.gz").reproducer == reproducer
    assert (reproducer.confirmed, sorted(bundle.rglob("*"))) == (False, given_files)
    capsule = Path(reproducer.path)
    sealed = open_capsule(capsule)
    assert (sealed.kind, sealed.kernel, sealed.fault.cause) == ("ascend", KERNEL, "illegal-address")
    assert [buffer.name for buffer in sealed.buffers] == ["input 0", "argument 1", "output 0"]

    # A stand-in for Huawei's runner prints what the case hands it.
    write(
        tmp_path / "runner/ms_interface/single_op_test_frame/single_op_case.py",
        "import json",
        "class SingleOpCase:",
        "    run = lambda config, name: print(json.dumps(config))",
    )
    environment = {"PYTHONPATH": str(tmp_path / "runner")}
    case = json.loads(subprocess.check_output([sys.executable, capsule / "test_single_op.py"], env=environment))
    assert (case["kernel_name"], case["tiling_key"], case["block_dim"]) == (KERNEL, 7, 4)
    assert not case["cce_file"]  # the runner would execute the command in its last comment
    assert (capsule / case["bin_path"]).read_bytes().startswith(b"\x7fELF")
    assert (capsule / case["tiling_data"]).read_bytes() == b"\1\0\0\0"
    first, axis, _ = (capsule / name for name in case["bin_file_list"])
    assert first.read_bytes() == GOOD.tobytes()
    assert axis.read_bytes() == struct.pack("<q", 5)


def test_a_capsule_that_the_user_edited_is_not_replaced(tmp_path):
    bundle = write_bundle(tmp_path / "bundle")
    case = Path(explain(bundle).reproducer.path, "test_single_op.py")
    case.write_text("# mine")
    (second,) = {explain(bundle).reproducer.path for _ in range(2)}
    assert (case.read_text(), second) == ("# mine", f"{case.parent}-2")


def test_no_capsule_is_written_without_the_kernel(tmp_path, state):
    bundle = write_bundle(tmp_path / "bundle")
    next(bundle.glob("*.o")).unlink()
    verdict = explain(bundle)
    assert (verdict.reproducer, state.parent.exists()) == (None, False)
    assert any("give the kernel's .o" in gap for gap in verdict.not_checked)
