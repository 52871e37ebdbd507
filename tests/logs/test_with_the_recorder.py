"""Under `run`, the recorder's account of a fault wins over the program's own, and keeps its details."""

import pytest

from firstfault.judge import judge
from firstfault.model.cause import Cause
from firstfault.model.event import Event, Role
from firstfault.model.fault import Fault, Location, Note, Step
from firstfault.workflows.analysis.logs import scan_logs


def recorded(cause, time=1.0, role=Role.ERROR):
    fault = Fault(cause=cause, summary=f"recorded {cause}", launched_from=Location("train.py", 9))
    return Event(fault=fault, role=role, time=time, evidence=[Note("who holds the memory")], next_steps=[Step("ours")])


@pytest.fixture
def verdict(tmp_path):
    def verdict(output, *events, status=1):
        (log := tmp_path / "output.log").write_text(f"starting\n{output}\n")
        findings = scan_logs([log])
        findings.events += events
        return judge(findings, status)

    return verdict


@pytest.mark.parametrize(
    "output",
    [
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
        "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
        "RuntimeError: allocation went wrong",
        "Segmentation fault (core dumped)",
        "solver: giving up",
    ],
)
def test_the_recorders_out_of_memory_wins(verdict, output):
    result = verdict(output, recorded(Cause.DEVICE_OUT_OF_MEMORY))
    assert (result.summary, result.fault.launched_from.line) == ("recorded device-out-of-memory", 9)
    assert (result.evidence[0].text, result.next_steps) == ("who holds the memory", [Step("ours")])


def test_the_programs_own_report_is_the_same_fault_and_not_a_consequence(verdict):
    result = verdict("CUDA error: out of memory", recorded(Cause.DEVICE_OUT_OF_MEMORY))
    assert (result.fault.log.line, result.consequences, result.warnings) == (2, [], [])


def test_the_recorder_says_why_an_argument_was_invalid(verdict):
    assert verdict("CUDA error: invalid argument", recorded(Cause.LAUNCH_RESOURCES)).fault.cause == "launch-resources"


def test_an_earlier_failed_call_of_another_kind_was_handled(verdict):
    events = recorded(Cause.INVALID_API_USE, 1.0), recorded(Cause.DEVICE_OUT_OF_MEMORY, 9.0)
    assert verdict("CUDA error: out of memory", *events).summary == "recorded device-out-of-memory"


def test_a_failed_call_does_not_explain_an_unrelated_exception(verdict):
    result = verdict("KeyError: 'labels'", recorded(Cause.DEVICE_OUT_OF_MEMORY))
    assert (result.fault.cause, result.warnings[0].text) == ("host-exception", "recorded device-out-of-memory")


def test_only_a_true_fault_counts_in_a_program_that_succeeded(verdict):
    assert verdict("CUDA error: out of memory", recorded(Cause.DEVICE_OUT_OF_MEMORY), status=0).outcome == "clean"
    assert verdict("done", recorded(Cause.ILLEGAL_ADDRESS, role=Role.FAULT), status=0).outcome == "fault"


@pytest.mark.parametrize("output", ["Segmentation fault", "CUDA error 700", "CUDA error 719", "CUDA error 710"])
def test_nobody_is_advised_to_use_run_after_using_it(verdict, output):
    assert not any("`firstfault run`" in step.text for step in verdict(output).next_steps)
