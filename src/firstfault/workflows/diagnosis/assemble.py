"""Build a diagnosis's verdict from the trials, the located fault, the device checks and the saved run."""

import copy
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from firstfault.experiments.budget import Effort
from firstfault.experiments.device_watch import DEVICE_FAULTS, DeviceWatch
from firstfault.experiments.findings import blame, conclude
from firstfault.experiments.findings.failures import time_out
from firstfault.experiments.inference.rates import Tally
from firstfault.experiments.scheduler import Stop
from firstfault.experiments.strategy import Strategy
from firstfault.hardware.evidence import Evidence
from firstfault.model.cause import Cause, Outcome
from firstfault.model.fault import Fault, Note, Step
from firstfault.model.machine import Machine
from firstfault.model.trigger import Trigger
from firstfault.model.verdict import Verdict
from firstfault.workflows.analysis.next_steps import arming_steps
from firstfault.workflows.diagnosis import switches
from firstfault.workflows.diagnosis.from_run import SourceRun
from firstfault.workflows.diagnosis.look import SYMPTOMS, Look
from firstfault.workflows.diagnosis.trace_pair import TracedPair, results_differ


class Gathered(NamedTuple):
    effort: Effort
    strategy: Strategy
    look: Look | None
    devices: DeviceWatch
    source: SourceRun | None
    pair: TracedPair | None
    tried: list[switches.Tried]


def assemble(found: Gathered, folder: Path, say: Callable[[str], None]) -> Verdict:
    effort, strategy, look, devices, source, pair, tried = found
    verdict, stopped = conclude(strategy, folder, _device_limits(strategy, look)), strategy.scheduler.stopped
    if look and effort.trials == 0 and not strategy.scheduler.trials:
        verdict = look.verdict
    elif look:
        verdict = _with_look(verdict, look, has_reference=bool(strategy.design.reference), timeout=effort.timeout)
    if pair and pair.verdict:
        verdict = _with_traces(verdict, pair.verdict, found)
    switches.report(verdict, tried)
    _add_device_checks(verdict, devices)
    with suppress(KeyboardInterrupt):  # the verdict stands without it
        _add_blame(verdict, found, say)
    if effort.cluster is not None:
        verdict.not_checked.append("the launches, which only a diagnosis on the worker's own machine watches")
    if stopped in (Stop.BUDGET, Stop.INTERRUPTED, Stop.NO_WORKER):
        command = shlex.join(["firstfault", "diagnose", "--resume", str(folder)])
        verdict.next_steps.insert(0, Step(f"The work ended early: {stopped}. To go on with it:", command))
    verdict.run_folder = str(folder)
    return _with_saved_run(verdict, source) if source else verdict


def _device_limits(strategy: Strategy, look: Look | None) -> dict[int, str]:
    """Name the devices' limits by their values, if there is a threshold that may be one."""
    if not (strategy.threshold and look and look.used_device and strategy.threshold.crossings()):
        return {}
    from firstfault.workflows.devices.inventory import inventory

    devices = reversed((inventory().machine or Machine()).devices)
    return {value: f"{name} on {device.name}" for device in devices for name, value in device.limits.items()}


def _with_look(tried: Verdict, look: Look, *, has_reference: bool, timeout: float | None) -> Verdict:
    seen = copy.deepcopy(look.verdict)
    if look.was_ended and timeout and look.seconds >= timeout:
        seen.outcome, seen.fault = Outcome.FAULT, time_out("the program", timeout)
        seen.summary, seen.not_checked = seen.fault.summary, []
    elif look.was_ended and not look.used_device:
        tried.warnings.append(Note(f"in the one watched run, {seen.summary}"))
    if look.located and (not tried.fault or tried.fault.cause in (look.located.cause, look.symptom, *SYMPTOMS)):
        return _with_trials(seen, tried)
    # Where the reference fails too, the input may be at fault.
    excused = has_reference and tried.outcome is Outcome.INCONCLUSIVE
    if not tried.fault and not excused and (seen.fault or (seen.exit_status or 0) > 0):
        return _failed_only_when_watched(seen, tried)
    if seen.exit_status == 0 and not seen.fault and tried.exit_status and tried.trigger and tried.trigger.rate == 1:
        why = "watching may hide the failure, or a run may leave something behind that breaks the next"
        tried.warnings.append(Note(f"every trial failed, but the watched run passed: {why}"))
    if look.located:
        tried.warnings.append(Note(f"the watched run failed in another way: {seen.summary}"))
    if look.used_device or look.hid_a_failure:
        tried.evidence += [note for note in seen.evidence if not look.located and note not in tried.evidence]
        tried.warnings += [note for note in seen.warnings if note not in tried.warnings]
        tried.not_checked = list(dict.fromkeys(tried.not_checked + seen.not_checked))
        tried.next_steps = list(dict.fromkeys(tried.next_steps + seen.next_steps))
        tried.reproducer = seen.reproducer
        if tried.outcome is Outcome.CLEAN and seen.outcome is Outcome.INCONCLUSIVE:
            tried.outcome, tried.summary = Outcome.INCONCLUSIVE, f"{tried.summary}, but {seen.summary}"
    return tried


def _with_traces(tried: Verdict, traced: Verdict, found: Gathered) -> Verdict:
    """The traces say where a result goes wrong. Whether it is wrong is for the trials to say, if there were any."""
    trials, located = found.strategy.scheduler.trials, found.look and found.look.located
    wrong = results_differ(trials) and (not tried.fault or tried.fault.cause is Cause.WRONG_RESULT)
    if traced.fault and not located and (wrong or not (trials or tried.fault)):
        traced.evidence.append(Note("A is the reference, and B the program", "runs"))
        if not tried.fault and trials:
            traced.evidence.append(Note("the reference differs from its own rerun too", "trials"))
            return traced
        return _with_trials(traced, tried)
    if traced.fault:
        tried.warnings.append(Note(f"traced beside the reference (A), {traced.summary}"))
    elif wrong:
        tried.evidence += [Note(traced.summary, "traces"), *(note for note in traced.evidence if not note.lines)]
        tried.warnings += traced.warnings
    return tried


def _with_trials(seen: Verdict, tried: Verdict) -> Verdict:
    if tried.fault and seen.fault:
        if tried.fault.cause is not seen.fault.cause:
            seen.evidence.append(
                Note(f"how they failed, perhaps because of it: {tried.summary}", "trials", log=tried.fault.log)
            )
        told = {note.label for note in seen.evidence}
        seen.evidence += [note for note in tried.evidence if note.label not in told]
        seen.next_steps = list(dict.fromkeys(seen.next_steps + [step for step in tried.next_steps if step.command]))
        seen.trigger, seen.comparison = tried.trigger, seen.comparison or tried.comparison
    elif tried.trigger and tried.trigger.trials:
        seen.evidence.append(Note(f"the program itself does not show it: {tried.summary}", "trials"))
    seen.warnings += [note for note in tried.warnings if note.text not in {own.text for own in seen.warnings}]
    return seen


def _failed_only_when_watched(seen: Verdict, tried: Verdict) -> Verdict:
    if not seen.fault:
        seen.outcome, seen.summary = Outcome.FAULT, f"the program exited with status {seen.exit_status}"
        seen.fault = Fault(cause=Cause.HOST_EXCEPTION, summary=seen.summary)
    seen.trigger = trigger = tried.trigger or Trigger()
    if trigger.trials:
        seen.evidence.append(Note(f"that was the one watched run; besides it, {tried.summary}", "rate"))
    runs = Tally(1, 1 + (trigger.trials or 0))
    trigger.rate, trigger.interval, (trigger.failures, trigger.trials) = runs.rate, runs.interval(), runs
    seen.warnings += tried.warnings
    return seen


def _with_saved_run(found: Verdict, source: SourceRun) -> Verdict:
    """A fault that does not come again has still happened."""
    saved = source.verdict
    if saved.fault is None:
        return found
    if found.fault:
        is_explained = any(saved.summary in note.text for note in found.consequences + found.evidence)
        if not is_explained and (found.fault.cause, found.fault.kernel) != (saved.fault.cause, saved.fault.kernel):
            found.warnings.insert(0, Note(f"the saved run failed in another way: {saved.summary}"))
        return found
    happened = "it did not come again" if found.outcome is Outcome.CLEAN else "they settled nothing"
    saved.evidence.append(Note(f"{happened}: {found.summary}", "reruns"))
    saved.trigger, saved.run_folder = found.trigger, found.run_folder
    saved.next_steps = arming_steps(saved.fault, source.run) + found.next_steps
    return saved


def _add_device_checks(verdict: Verdict, devices: DeviceWatch) -> None:
    if failed := devices.failed:
        where = f" on worker {failed.fault.host}" if failed.fault and failed.fault.host else ""
        text = f"the trials were stopped, since a device{where} no longer answers correctly: {failed.summary}"
        verdict.evidence += [Note(text, "device"), *(note for note in failed.evidence if note.lines)]
        advice = "Reset the device, or restart its machine. Then see whether it is sound:"
        verdict.next_steps.insert(0, Step(advice, "firstfault doctor --test"))
    elif devices.passed and devices.device_in_use:
        verdict.evidence.append(Note("it still gave known answers after the fault", "device"))


def _add_blame(verdict: Verdict, found: Gathered, say: Callable[[str], None]) -> None:
    if not verdict.fault or not blame.is_in_question(verdict) or (found.pair and found.pair.explains):
        return
    worker, look = found.strategy.suspect_worker, found.look
    may_test = not found.strategy.scheduler.stopped and found.effort.trials != 0
    # A program that the recorder cannot get into still prints its device's errors.
    if worker is not None or (look and look.used_device) or verdict.fault.cause in DEVICE_FAULTS:
        if test := may_test and not any(blame.signs_of_software(verdict)):
            say("asking whether it is the hardware")
        cleared, passed = (look.ruled_out, look.passed) if look else ([], [])
        blame.assign(verdict, found.devices.evidence(worker, test=test), cleared, passed)
    elif look and verdict.fault.cause is Cause.WRONG_RESULT and verdict.trigger and verdict.trigger.rate != 1:
        blame.assign(verdict, Evidence(ruled_out=["a GPU, since no GPU call was seen"]), [])
