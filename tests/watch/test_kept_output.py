"""The bounded copy of the output, and the kernel's lines beside it."""

import os
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstfault.model.cause import Cause
from firstfault.model.event import Event, Findings, Witness
from firstfault.model.fault import Fault
from firstfault.recorded.kernel_messages import concerning
from firstfault.runfolder import kernel_log, transcript
from firstfault.runfolder.folder import create_run
from firstfault.runfolder.process_tree import Tree
from firstfault.runfolder.settings import Settings
from firstfault.runfolder.transcript import Arrivals, Transcript
from firstfault.workflows.analysis.run import judge_run
from firstfault.workflows.recording.record import watch
from watching import python


def no_trouble(_log):
    return set()


@given(st.lists(st.tuples(st.sampled_from("ab"), st.lists(st.booleans(), min_size=1, max_size=9))))
def test_two_streams_never_cut_into_each_others_lines(writes):
    sent = {"a": "", "b": ""}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "output.log")
        log.touch()
        kept = Transcript(log.parent, no_trouble)
        for stream, breaks in writes:
            text = "".join(stream + "\n" * broken for broken in breaks)
            sent[stream] += text
            kept.add(ord(stream), text.encode())
        kept.close()
        lines = log.read_text().splitlines()
    for stream, text in sent.items():
        assert [line for line in lines if stream in line] == text.splitlines()


def test_a_long_output_keeps_its_head_its_tail_and_their_times(tmp_path, monkeypatch):
    monkeypatch.setattr(transcript, "PIECE_BYTES", 500)
    kept = Transcript(tmp_path, no_trouble)
    for number in range(2000):
        last_sent = time.time()
        kept.add(1, b"line %d\n" % number)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 2000
    kept.close()
    lines = (tmp_path / "output.log").read_text().splitlines()
    assert (lines[0], lines[-1]) == ("line 0", "line 1999")
    assert f"[firstfault left out {2001 - len(lines):,} lines here]" in lines
    arrivals = Arrivals(tmp_path / "output.log")
    assert arrivals.of(len(lines) - 1) <= last_sent <= arrivals.of(len(lines))


def test_output_with_no_line_break_is_bounded_too(tmp_path, monkeypatch):
    monkeypatch.setattr(transcript, "PIECE_BYTES", 100_000)
    kept = Transcript(tmp_path, no_trouble)
    for _ in range(100):
        kept.add(1, b"\r50%" * 10_000)
    kept.close()
    assert (tmp_path / "output.log").stat().st_size < 600_000


def test_a_fault_in_the_middle_of_a_long_output_is_kept(monkeypatch):
    monkeypatch.setattr(transcript, "PIECE_BYTES", 50_000)
    code = """import traceback
chatter = lambda: [print("waiting for a peer", flush=True) for _ in range(40_000)]
chatter()
try: raise ValueError("the first fault")
except ValueError: traceback.print_exc()
chatter(); exit(1)"""
    run = watch(python(code), Settings(), silent=True)
    output = (run.path / "output.log").read_text()
    assert "ValueError: the first fault" in output and output.count("firstfault left out") == 2
    assert any("from the middle of the output" in text for text in judge_run(run).not_checked)


@pytest.mark.parametrize("start", [b"\x1f\x8b\x08\x00", b"\xff\xfe", b"\x00" * 100, b"\x7fELF"], ids=repr)
def test_binary_output_does_not_hide_the_error_after_it(start):
    run = watch(python(f"import os; os.write(1, {start!r} + b'\\n'); 1 / 0"), Settings(), silent=True)
    assert judge_run(run).fault.cause == "host-exception"


def test_kernel_records_become_lines_with_our_clocks_times():
    source, sink = os.pipe()
    os.write(sink, b"3,812,%d,-;NVRM: Xid 79\n SUBSYSTEM=pci\n" % (time.monotonic() * 1e6))
    os.close(sink)
    ((logged, line),) = kernel_log.read_lines(source)
    os.close(source)
    assert line.startswith(b"[") and line.endswith(b"] NVRM: Xid 79")
    assert logged == pytest.approx(time.time(), abs=30)


@pytest.mark.parametrize(
    ("cause", "pid", "kernel_pids", "used_a_gpu", "expected"),
    [
        (Cause.ILLEGAL_ADDRESS, 500, True, True, "event"),
        (Cause.ILLEGAL_ADDRESS, 999, True, True, None),
        (Cause.ILLEGAL_ADDRESS, 500, False, True, "warning"),
        (Cause.HOST_OUT_OF_MEMORY, 500, True, False, "event"),
        (Cause.HOST_OUT_OF_MEMORY, None, True, True, "warning"),
        (Cause.DEVICE_LOST, None, False, True, "event"),
        (Cause.DEVICE_LOST, None, True, False, None),
    ],
)
def test_only_this_jobs_kernel_lines_are_blamed_on_it(tmp_path, cause, pid, kernel_pids, used_a_gpu, expected):
    run = create_run(["job"], Settings(), tmp_path)
    run.pid, run.exit_status, run.kernel_pids = 500, 1, kernel_pids
    if used_a_gpu:
        (tmp_path / "processes/500-0").mkdir(parents=True)
    event = Event(fault=Fault(cause=cause, summary="trouble", pid=pid), witness=Witness.SYSTEM_LOG)
    findings = concerning(run, [event], Tree(tmp_path), Findings(gaps=["a hook did not load"]))
    assert (bool(findings.events), bool(findings.warnings)) == (expected == "event", expected == "warning")


@pytest.mark.parametrize(
    ("status", "witness", "kept"),
    [(0, None, False), (1, None, False), (1, Witness.RECORDER, False), (1, Witness.JOB_LOG, True)],
)
def test_a_kernels_fault_under_our_pid_counts_only_if_the_jobs_output_shows_one(tmp_path, status, witness, kept):
    run = create_run(["job"], Settings(), tmp_path)
    run.pid, run.exit_status, run.kernel_pids = 500, status, True
    fault = Fault(cause=Cause.ILLEGAL_ADDRESS, summary="trouble", pid=500)
    own = Findings(events=[Event(fault=fault, witness=witness)] if witness else [])
    findings = concerning(run, [Event(fault=fault, witness=Witness.SYSTEM_LOG)], Tree(tmp_path), own)
    assert (bool(findings.events), findings.warnings) == (kept, [])
