"""Report the main class of failure as the verdict's fault, and the other classes as warnings."""

import copy
from collections import Counter
from pathlib import Path

from firstfault.experiments.design import Design
from firstfault.experiments.running.process import describe_status
from firstfault.experiments.strategy import Strategy
from firstfault.experiments.trial import Failure, How
from firstfault.experiments.wording import condition
from firstfault.model.cause import Cause, Outcome
from firstfault.model.fault import Fault, Location, Note
from firstfault.model.label import Label
from firstfault.model.trigger import FailureKind, Trigger
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted
from firstfault.recorded.exit_status import death_by_signal


def verdict_of(failure: Failure, design: Design, folder: Path) -> Verdict:
    fault = fault_of(failure, design, folder)
    verdict = copy.deepcopy(failure.verdict) or Verdict(outcome=Outcome.FAULT, summary="")
    verdict.fault, verdict.summary, verdict.exit_status = fault, fault.summary, failure.status
    if not failure.verdict and failure.how is How.STATUS and (failure.status or 0) < 0:
        verdict.next_steps = list(death_by_signal("", -(failure.status or 0), pid=None, time=None).next_steps)
    if failure.how is How.TEST and fault.cause is Cause.HOST_EXCEPTION:  # pytest's report says one thing in two ways
        verdict.evidence, verdict.consequences = [note for note in verdict.evidence if note.label != Label.REPEATED], []
    if not failure.log and failure.how in (How.STATUS, How.TEST):
        for note in (*verdict.evidence, *verdict.consequences, *verdict.warnings):
            note.log = None  # that output was not kept
    return verdict


def fault_of(failure: Failure, design: Design, folder: Path) -> Fault:
    log = str(folder / failure.log) if failure.log else None
    told = copy.deepcopy(failure.verdict.fault) if failure.verdict else None
    fault = told or _by_its_ending(failure, design)
    if failure.how is not How.LOCATED:
        line = fault.log or Location(None, None)
        fault.log = Location(log, line.line, line.text) if log else None
    if failure.raised_at and not fault.source:
        file, _, number = failure.raised_at.rpartition(":")
        fault.source = Location(file, int(number))
    return fault


def time_out(who: str, seconds: float) -> Fault:
    """Report a time-out, with no claim that the device is what hung."""
    summary = f"{who} had not finished after {round(seconds, 2):g} s, and was ended"
    return Fault(cause=Cause.KILLED, summary=summary, code="time-out")


def _by_its_ending(failure: Failure, design: Design) -> Fault:
    """Describe a failure by its exit status, where its output gives no cause."""
    who = design.name_of(failure.item) if failure.item else "the program"
    said = f": {failure.message}" if failure.message else ""
    if failure.how is How.WRONG:
        return Fault(cause=Cause.WRONG_RESULT, summary=failure.message)
    if failure.how is How.TIME_OUT:
        return time_out(who, failure.seconds)
    if failure.how is How.TEST:
        return Fault(cause=Cause.HOST_EXCEPTION, summary=f"{who} failed{said}")
    if (failure.status or 0) < 0:
        fault = death_by_signal(who, -(failure.status or 0), pid=None, time=None).fault
        fault.summary += said
        return fault
    return Fault(cause=Cause.HOST_EXCEPTION, summary=f"{who} {describe_status(failure.status)}{said}")


def add_kinds(strategy: Strategy, leading: Failure, folder: Path, trigger: Trigger, verdict: Verdict) -> None:
    trials = [trial for trial in strategy.trials if not trial.inconclusive]
    # In the order search's own trials, a task may fail only because one that it needs was left out.
    whole = [trial for trial in trials if trial.plan.order is None]
    counts = Counter(trial.kind for trial in whole if trial.kind not in (None, leading.kind))
    own = sum(any(failure.kind == leading.kind for failure in trial.failures) for trial in trials)
    conditions = {effect.kind: effect.only_when for effect in strategy.matrix.effects()} if strategy.matrix else {}
    for kind, count in [(leading.kind, own), *counts.most_common()]:
        example = leading if kind == leading.kind else next(t.failures[0] for t in whole if t.kind == kind)
        fault, only_when = fault_of(example, strategy.design, folder), conditions.get(example.kind) or None
        log = fault.log.file if fault.log else None
        trigger.kinds.append(
            FailureKind(cause=fault.cause, summary=fault.summary, trials=count, only_when=only_when, log=log)
        )
        if example is not leading:
            when = f", only when {condition(only_when)}" if only_when else ""
            who = strategy.design.name_of(example.item) if example.item else ""
            within = f", in {who}" if who not in fault.summary else ""
            text = f"{counted(count, 'trial')} failed in another way{when}{within}: {fault.summary}"
            verdict.warnings.append(Note(text, log=fault.log))
    digests = [f.digest for trial in trials for f in trial.failures if f.kind == leading.kind and f.digest]
    if len(digests) > 1 and not strategy.design.vary:
        distinct = len(set(digests))
        said = "are all the same" if distinct == 1 else f"are not all the same: there are {distinct:,} different ones"
        verdict.evidence.append(Note(f"the {len(digests):,} wrong results {said}", Label.REPEATS))
