"""Rerun a program that fails for no known reason with one thing changed at a time, and report what removes it."""

import os
import re
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from firstfault.experiments.record import Record
from firstfault.experiments.scheduler import PATIENCE_SECONDS, Scheduler
from firstfault.experiments.searches.switches import try_switches
from firstfault.experiments.trial import Plan
from firstfault.logs import project
from firstfault.model.cause import Certainty
from firstfault.model.fault import Note, Step
from firstfault.model.switch import Switch, SwitchResult
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted
from firstfault.platforms import registry
from firstfault.runfolder.recording import Api, recordings
from firstfault.runfolder.tables import DamagedRecording
from firstfault.watch.environment import switch_variables

_SAVED = "switches.json"
_RUNS_WITHOUT_A_BUDGET = 30


class Tried(NamedTuple):
    switch: Switch
    result: SwitchResult


def declared() -> list[Switch]:
    """Return the platforms' switches, then the project's, which replace any of the same name."""
    files = [*registry.switch_files(), project.find().path]
    return [switch for file in files if file for switch in project.switches_in(file)]


def search(
    known: Sequence[Switch], record: Record, scheduler: Scheduler, failing: Plan, *, has_budget: bool
) -> list[Tried]:
    """Try the switches that fit the watched runs. Settled results are saved, so resuming does not repeat them."""
    switches = {switch.name: switch for switch in _fitting(known, sorted(record.path.glob("look-*/run-*")))}
    results = [each for each in record.load(_SAVED, list[SwitchResult]) or [] if each.name in switches]
    results = [each for each in results if each.removes_failure is not None]
    plans = {
        name: replace(failing, values=failing.values | switch_variables(switch, os.environ))
        for name, switch in switches.items()
        if name not in {each.name for each in results}
    }
    if plans:
        slowest = max(trial.seconds for trial in scheduler.trials)
        patience = sys.maxsize if has_budget else max(PATIENCE_SECONDS, _RUNS_WITHOUT_A_BUDGET * slowest)
        scheduler.begin(f"trying it with {'; with '.join(plans)}")
        results += try_switches(scheduler, failing, plans, time.monotonic() + patience)
        record.save(_SAVED, results)
    return [Tried(switches[result.name], result) for result in results]


def _fitting(switches: Sequence[Switch], runs: Sequence[Path]) -> Iterator[Switch]:
    symbols: set[str] = set()
    for recording in (each for run in runs for api in Api for each in recordings(run, api)):
        with suppress(DamagedRecording):
            symbols.update(kernel.name or "" for kernel in recording.kernels.values())
    for switch in switches:
        has_kernel = not switch.when_kernel or any(re.search(switch.when_kernel, symbol) for symbol in symbols)
        has_file = not switch.when_file or any(any(run.glob(switch.when_file)) for run in runs)
        is_on = not switch.python and switch.variables.items() <= os.environ.items()
        if has_kernel and has_file and not is_on:
            yield switch


def report(verdict: Verdict, tried: Sequence[Tried]) -> None:
    """Add the results as evidence and advice. The fault stays as it is: a workaround is not a cause."""
    if verdict.trigger:
        verdict.trigger.switches = [result for _, result in tried]
    steps = []
    for switch, result in (each for each in tried if each.result.removes_failure):
        text = f"with {switch.name}, {counted(result.trials, 'trial')} all passed; without, it then failed again"
        verdict.evidence.append(Note(text, "switch", Certainty.CONFIRMED))
        if switch.points_to:
            verdict.evidence.append(Note(switch.points_to, "points to", Certainty.INFERRED))
        settings = " ".join(f"{name}={shlex.quote(value)}" for name, value in switch.variables.items())
        how = switch.workaround or (f"set {settings}" if settings else f"run `{switch.python}`")
        steps.append(Step(f"As a workaround, which is not the cause, {how}."))
    verdict.next_steps[:0] = steps
    if unchanged := [switch.name for switch, result in tried if result.removes_failure is False]:
        verdict.evidence.append(Note(f"with {'; with '.join(unchanged)}", "still fails"))
    verdict.not_checked += [
        f"whether it passes with {switch.name}: {counted(result.trials, 'pass', 'passes')} could be luck"
        for switch, result in tried
        if result.removes_failure is None
    ]
