"""What is made of compute-sanitizer's reports. Their wording is that of version 2025.3."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import firstfault
from firstfault.platforms.cuda.replay.sanitizer import read_reports

HEALTHY = """
    out, index = filled([0] * N), filled([0] * N, "i")
    launch("bump", out); launch("scatter", out, index); launch("poke", index, n=1); wait()
    """
RACE = """
========= Error: Potential RAW hazard detected at __shared__ 0x77c in block (4,0,0) :
=========     Write Thread (223,0,0) at scatter(float *, const int *, int)+0xc0 in /src/a b.cu:69
=========     Read Thread (32,0,0) at scatter(float *, const int *, int)+0x140 in /src/a b.cu:71
=========     Current Value : 0
========= 
"""  # noqa: W291


def bad_read(thread, offset, kernel="scatter", buffer="argument 1"):
    return f"""
========= Invalid __global__ read of size 4 bytes
=========     at __ldg(const int *)+0xf0 in /usr/local/cuda/include/sm_32_intrinsics.hpp:112
=========     by thread ({thread},0,0) in block (3,0,0)
=========     Access to <{buffer}:{offset}> is out of bounds
=========     and is 1 bytes after the nearest allocation at 0x7f06cec00000 of size 4,000 bytes
=========         Device Frame: {kernel}(float *, const int *, int)+0xf0 in /src/scatter.cu:11
"""


def calls():
    return Path("calls.txt").read_text().splitlines()


def test_a_sampled_stray_read_gives_the_users_line_and_the_first_bad_byte(located, sanitizer):
    sanitizer(memcheck=bad_read(233, 4004) + bad_read(232, 4000))
    verdict = located(HEALTHY)
    fault = verdict.fault
    assert (fault.kernel.partition("(")[0], "read" in fault.summary.split()) == ("scatter", True)
    assert (fault.buffer.name, fault.buffer.size, fault.buffer.offset) == ("argument 1", 4000, 4000)
    assert (str(fault.source), fault.block, fault.thread) == ("/src/scatter.cu:11", (3, 0, 0), (232, 0, 0))
    assert (fault.launch.number, fault.launched_from.line, verdict.reproducer.confirmed) == (2, 3, True)
    # The last two put zeros, then ones, in the input that `bump` wrote. The fault stays, so `bump` is not to blame.
    assert calls() == ["memcheck in turn"] * 2 + ["memcheck separate"] * 3
    assert firstfault.replay(verdict.reproducer.path, check=True).reproducer.confirmed


def test_a_sample_that_goes_far_astray_only_alone_is_no_fault(located, sanitizer):
    sanitizer(memcheck=bad_read(0, 1 << 36))
    verdict = located(HEALTHY)
    assert verdict.fault is None
    assert "may only mean that its capsule lacks some memory" in verdict.not_checked[0]


def test_a_crash_gets_its_thread_at_the_original_addresses_if_a_pointer_is_hidden(located, sanitizer):
    sanitizer(memcheck=bad_read(9, 1 << 32, "chase", "argument 0"))
    verdict = located('launch("chase", filled([0] * N), filled([filled([WILD] * N, "i")], "Q")); wait()')
    assert (verdict.fault.thread, verdict.fault.source.line, verdict.fault.buffer) == ((9, 0, 0), 11, None)
    assert calls() == ["memcheck in place"]
    assert "original addresses" in verdict.not_checked[0]


def test_a_race_names_both_threads(located, sanitizer, monkeypatch):
    monkeypatch.setenv("FAKE_SHARED_BYTES", "1024")
    sanitizer(racecheck=RACE)
    verdict = located(HEALTHY)
    assert (verdict.fault.cause, str(verdict.fault.source)) == ("data-race", "/src/a b.cu:71")
    assert "thread (223,0,0) wrote it on line 69 and thread (32,0,0) read it on line 71" in verdict.evidence[0].text


def test_a_race_that_stores_the_value_already_there_is_a_warning_or_a_lead(located, sanitizer, monkeypatch, tmp_path):
    monkeypatch.setenv("FAKE_SHARED_BYTES", "1024")
    sanitizer(racecheck=RACE.replace("RAW", "WAR").replace("Value : 0", "Value : 1, Incoming Value : 1"))
    passed = located(HEALTHY)
    assert (passed.outcome, len(passed.warnings)) == ("clean", 1)
    shutil.rmtree(tmp_path / "work")
    failed = located(HEALTHY + "sys.exit(1)")
    assert failed.fault is None
    assert any(step.command and step.command.endswith("lead-1") for step in failed.next_steps)


@pytest.mark.parametrize(("kernel", "cause"), [("bump", "uninitialized-read"), ("uneven", None)])
def test_a_read_of_never_written_bytes_is_a_fault_only_if_it_changes_the_result(located, sanitizer, kernel, cause):
    sanitizer(
        initcheck=f"""
========= Uninitialized __global__ memory read of size 4 bytes
=========     at {kernel}(float *, void *, int)+0x70 in /src/bump.cu:4
=========     by thread (100,0,0) in block (0,0,0)
=========     Address <argument 0:400>
"""
    )
    verdict = located(f"""
        x = allocate(4 * N)
        cuda.cuMemsetD8_v2(c_uint64(x), 0, c_uint64(400))
        ctypes.memset(x + 400, 0xFF, 4 * N - 400)  # as the guards do
        launch("{kernel}", x); wait()
    """)
    assert (verdict.fault and verdict.fault.cause, len(verdict.warnings)) == (cause, 0 if cause else 1)


@given(st.lists(st.sampled_from((bad_read(1, 0) + RACE).splitlines()), max_size=12), st.integers(0, 900), st.text())
def test_shuffled_and_cut_off_reports_are_read_without_an_error(lines, cut, printed):
    for report in read_reports(printed + "\n".join(lines)[:cut]):
        assert all(access.thread is None or len(access.thread) == 3 for access in report.accesses)
