"""Capturing launches on PoCL, and running them again."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstfault import _native
from firstfault.capsules.format import Capsule, CapturedBuffer, open_capsule
from firstfault.capsules.request import Mode, Request
from firstfault.capsules.taken import State, taken_in
from firstfault.model.errors import InputError
from firstfault.platforms.api import CannotReplay
from firstfault.platforms.opencl.replay import checking, oclgrind, running
from firstfault.platforms.opencl.replay.packing import unwritten_ranges
from firstfault.platforms.opencl.replay.reports import events_in
from firstfault.workflows.replay.pack import pack

needs_oclgrind = pytest.mark.skipif(not oclgrind.find_library(), reason="needs Oclgrind")


@pytest.fixture
def captured(watched, tmp_path):
    def capture(mode, *words, **settings):
        verdict, _ = watched(*words, variables=Request(mode=mode).variables(), **settings)
        found = [taken for taken in taken_in(Path(verdict.run_folder)) if taken.is_complete]
        return [open_capsule(pack(taken, tmp_path / f"capsule-{n}").path) for n, taken in enumerate(found)]

    return capture


def result_of(capsule, tmp_path):
    replayed = running.replay(capsule, None, 2, tmp_path, 100)
    assert replayed.event is None
    assert replayed.outputs[0] == replayed.outputs[1]
    return np.fromfile(replayed.outputs[0] / capsule.buffers[0].file, np.int32)


def test_the_faulting_launch_is_kept_and_fails_again_alone(captured, tmp_path):
    (capsule,) = captured(Mode.FAULTING, "overrun", guard=True, capture="put")
    (buffer,) = capsule.buffers
    assert (capsule.launch, buffer.name, buffer.dtype, buffer.unwritten) == (2, "out", "int32", [(4, 4000)])
    assert buffer.written_by.startswith("launch 1, put, from ")
    fault = running.replay(capsule, "opencl:0", 1, tmp_path, 100).event.fault
    assert (fault.cause, fault.kernel, fault.buffer.name, fault.buffer.offset) == (
        "illegal-address",
        "put",
        "out",
        4000,
    )
    assert "wrote" in fault.summary.split()
    with pytest.raises(CannotReplay, match=r"no OpenCL device matches abacus: opencl:0 is "):
        running.replay(capsule, "abacus", 1, tmp_path, 100)
    capsule.details["arguments"][0]["buffer"] = 1
    with pytest.raises(InputError, match="argument out lies outside its buffers"):
        running.replay(capsule, None, 1, tmp_path, 100)


def test_a_capsule_keeps_aliasing_headers_and_every_kind_of_argument(captured, tmp_path):
    aliased, mixed = captured(Mode.SAMPLE, "aliased,with_header")
    shutil.rmtree("headers")
    assert len(aliased.buffers) == 1
    assert result_of(aliased, tmp_path)[32:35].tolist() == [32, 34, 34]

    # On its own, but for the repair that the wheel's PoCL needs on some processors.
    environment = os.environ | {"LD_PRELOAD": str(_native.library("libfirstfault.so"))}
    subprocess.run([sys.executable, mixed.path / "replay.py", "--out", "out"], check=True, env=environment)
    assert np.fromfile(Path("out/1", mixed.buffers[0].file), np.int32).tolist() == [0, 1143, 2]


def test_running_each_launch_twice_leaves_the_results_alone(watched):
    verdict, output = watched("aliased,awkward", variables=Request(mode=Mode.TWICE).variables())
    assert output == watched("aliased,awkward")[1]
    assert [taken.row.state for taken in taken_in(Path(verdict.run_folder))] == [State.SKIPPED]  # on a user event


def test_a_launch_that_disagrees_with_itself_is_kept_with_both_results(captured, monkeypatch):
    monkeypatch.setenv("POCL_MAX_PTHREAD_COUNT", "1")
    (capsule,) = captured(Mode.TWICE, "aliased,forgetful")
    first, second = (np.fromfile(capsule.file(name), np.int32)[0] for name in capsule.buffers[0].results)
    assert (capsule.kernel, second) == ("recall", ~first)


@needs_oclgrind
def test_oclgrind_finds_races_and_unwritten_reads_and_not_in_their_twins(captured, tmp_path):
    def causes(*words):
        _, add, shift = captured(Mode.SAMPLE, "unwritten,race", *words, guard=True)
        found = [checking.check(capsule, None, tmp_path, 100).events[:1] for capsule in (add, shift)]
        for folder in tmp_path.glob("capsule-*"):
            shutil.rmtree(folder)
        return [(event.fault.cause, event.fault.source.line) for events in found for event in events]

    assert causes() == [("uninitialized-read", 3), ("data-race", 14)]
    assert causes("innocent") == []


def test_a_missing_checker_is_named_with_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with pytest.raises(CannotReplay, match="needs Oclgrind") as refusal:
        checking.check(Capsule(kind="opencl", kernel="k", path=tmp_path), None, tmp_path, 1)
    assert f"--target {tmp_path}/firstfault/oclgrind" in refusal.value.command


def test_oclgrinds_report_gives_the_buffer_line_and_work_item(tmp_path):
    (tmp_path / "program.cl").write_text("__kernel void k(__global int *v)\n{ v[get_global_id(0) - 3] += 1; }\n")
    buffers = [CapturedBuffer(name="v", file="v.bin", size=64)]
    capsule = Capsule(kind="opencl", kernel="k", path=tmp_path, buffers=buffers, block=(2, 1, 1))
    capsule.files = {"program.cl": 0}
    body = "\tKernel: k\n\tEntity: Global(2,0,0) Local(0,0,0) Group(1,0,0)\n\tAt line 2 (column 3) of input.cl:\n\t\n"
    headlines = [f"Invalid {verb} of size 4 at global memory address 0xfffffffffffc" for verb in ("read", "write")]
    headlines.insert(1, "Uninitialized value written to global memory address 0xfffffffffffc")
    (event,) = events_in("".join(f"\n{headline}\n{body}" for headline in headlines), capsule)
    fault = event.fault
    assert (fault.cause, fault.kernel, fault.buffer.name, fault.buffer.offset) == ("illegal-address", "k", "v", -4)
    assert "wrote" in fault.summary.split()
    assert (fault.source.line, fault.block, fault.thread) == (2, (1, 0, 0), (0, 0, 0))


@given(marks=st.lists(st.booleans(), min_size=1, max_size=40), tail=st.binary(max_size=3))
def test_unwritten_ranges_are_exactly_the_marked_words(tmp_path_factory, marks, tail):
    file = tmp_path_factory.getbasetemp() / "marked.bin"
    file.write_bytes(np.where(marks, 0xFFF9C3D7, 0xFFFFFFFF).astype("<u4").tobytes() + tail)
    found = [at // 4 for start, end in unwritten_ranges(file) for at in range(start, end, 4)]
    assert found == np.flatnonzero(marks).tolist()
