"""Replay and check one capsule, and compare its runs. `replay` and `diagnose` share this."""

import shlex
import sys
from pathlib import Path

from msgspec.structs import replace

from firstfault.capsules.agreement import Agreement, Likeness, agreement, buffer_agreement
from firstfault.capsules.format import Capsule
from firstfault.model.cause import HANGS, Action, Cause, Certainty, Outcome
from firstfault.model.event import Event, Findings, Role
from firstfault.model.fault import Fault, Launch, Note, Reproducer, Step
from firstfault.model.label import Label
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted
from firstfault.platforms.api import CannotReplay, Checked, Replayed, Replayer
from firstfault.workflows.replay.pack import replayer_of, short_name

# One fault, as different devices and checkers see it.
_ALIKE = (HANGS, {Cause.WRONG_RESULT, Cause.DATA_RACE}, {Cause.ILLEGAL_INSTRUCTION, Cause.UNKNOWN_DEVICE_ERROR})


def is_alike(one: Fault, other: Fault) -> bool:
    return one.cause is other.cause or {one.cause, other.cause} in _ALIKE


class Replay:
    def __init__(self, capsule: Capsule, replayer: Replayer, scratch: Path, *, has_failed: bool = True) -> None:
        """`has_failed` says whether the launch's program did, or may have."""
        self._has_failed = has_failed
        self.capsule, self._replayer, self._scratch = capsule, replayer, scratch
        self.name = short_name(capsule.kind, capsule.kernel)
        self.runs: list[Replayed] = []
        self.checks = Checked()
        self.doubts: list[Event] = []  # findings that would be faults if the program had failed
        self.obstacles = Findings()  # what could not be done, and how to put that right

    def run(self, device: str | None, repeat: int, timeout: float) -> None:
        try:
            self.runs.append(self._replayer.replay(self.capsule, device, repeat, self._scratch, timeout))
        except CannotReplay as obstacle:
            self._blocked(obstacle, f"device {device}: " if device else "")

    def check(self, device: str | None, timeout: float) -> None:
        try:
            self.checks = self._replayer.check(self.capsule, device, self._scratch, timeout)
        except CannotReplay as obstacle:
            self._blocked(obstacle, "")
        if not self._has_failed:
            self.doubts = [event for event in self.checks.events if event.role is Role.ERROR]
            self.checks.events = [event for event in self.checks.events if event.role is not Role.ERROR]

    def check_each(self, devices: list[str], timeout: float, *, is_asked: bool) -> None:
        """Check the launch on one device after another, until a check finds something."""
        known = self.obstacles
        self.obstacles = known if is_asked else Findings()
        for device in [*devices] or (None,):
            self.check(device, timeout)
            if self.checks.events or self.gaps:
                break
        self.obstacles = known

    def _blocked(self, obstacle: CannotReplay, prefix: str) -> None:
        self.obstacles.gaps.append(f"{prefix}{obstacle}")
        self.obstacles.next_steps += [Step("To install what is missing:", obstacle.command)] if obstacle.command else []

    @property
    def gaps(self) -> list[str]:
        return list(dict.fromkeys(self.obstacles.gaps + self.checks.gaps))

    @property
    def warnings(self) -> list[Note]:
        """The checker's, with its doubts and leads."""
        notes = [Note(f"perhaps {doubt.fault.summary}, though the program passed") for doubt in self.doubts]
        for lead in self.checks.leads:
            why = "".join(f", but {note.text}" for note in lead.evidence if note.label == Label.UNPROVEN)
            notes.append(Note(lead.fault.summary + (f", at {lead.fault.source}" if lead.fault.source else "") + why))
        return self.checks.warnings + notes

    @property
    def events(self) -> list[Event]:
        """The checker's first, as it is the more exact."""
        return self.checks.events + [run.event for run in self.runs if run.event]

    def event_like(self, fault: Fault | None) -> Event | None:
        return next((event for event in self.events if fault and is_alike(event.fault, fault)), None)

    def placed(self, fault: Fault) -> Fault:
        """With what the capsule knows of the launch."""
        capsule = self.capsule
        launch = Launch(number=capsule.launch, grid=capsule.grid, block=capsule.block, in_graph=capsule.in_graph)
        launch.arguments = capsule.arguments
        return replace(fault, kernel=capsule.kernel, launched_from=capsule.launched_from, launch=launch)

    def verdict(self) -> Verdict:
        verdict = Verdict(
            outcome=Outcome.CLEAN,
            summary="",
            warnings=self.warnings,
            next_steps=list(dict.fromkeys(self.obstacles.next_steps + self.checks.next_steps)),
        )
        lacking = [f"what the capsule lacks: {each}" for each in self.capsule.missing]
        unchecked = [each for run in self.runs for each in run.not_checked] + self.checks.not_checked
        verdict.not_checked = list(dict.fromkeys(self.gaps + unchecked + lacking))
        varied = [self._across_repeats(run, verdict) for run in self.runs]
        wrong = next(
            (each for each in [*varied, self._across_devices(verdict), self._unexpected(verdict)] if each), None
        )
        if event := self.event_like(self.capsule.fault) or next(iter(self.events), wrong):
            self._blame(verdict, event)
        else:
            self._clear(verdict)
        return verdict

    def _blame(self, verdict: Verdict, event: Event) -> None:
        fault = self.placed(event.fault)
        fault.device_name = fault.device_name or next((run.device for run in self.runs if run.event), None)
        verdict.outcome, verdict.summary, verdict.fault = Outcome.FAULT, fault.summary, fault
        verdict.evidence[:0] = event.evidence
        verdict.comparison = event.comparison or verdict.comparison
        verdict.next_steps += event.next_steps
        verdict.warnings += [Note(e.fault.summary) for e in self.checks.events if not is_alike(e.fault, fault)]
        original = self.capsule.fault
        verdict.reproducer = Reproducer(str(self.capsule.path), confirmed=bool(original and is_alike(original, fault)))
        if original and verdict.reproducer.confirmed:
            fault.certainty = Certainty.CONFIRMED if fault.certainty is Certainty.OBSERVED else fault.certainty
        elif original:
            verdict.evidence.append(Note(f"in its program it failed in another way: {original.summary}", "captured"))

    def _clear(self, verdict: Verdict) -> None:
        done = [f"{counted(len(run.outputs), 'run')} on {run.device}" for run in self.runs]
        done += [f"a check of {', '.join(self.checks.checked)}"] if self.checks.checked else []
        verdict.summary = f"no fault in {self.name}, in {' and '.join(done)}"
        if self.gaps:
            verdict.outcome, verdict.summary = Outcome.INCONCLUSIVE, self.gaps[0]
            verdict.evidence += [Note(" and ".join(done), "no fault in")] if done else []
        if self.capsule.fault and done:
            verdict.warnings.append(Note(f"this did not happen again: {self.capsule.fault.summary}"))

    def _across_repeats(self, run: Replayed, verdict: Verdict) -> Event | None:
        if len(run.outputs) < 2:
            return None
        usual = max(dict.fromkeys(run.outputs), key=run.outputs.count)
        found = {out: agreement(self.capsule, usual, out) for out in dict.fromkeys(run.outputs) if out != usual}
        worst = max(found.values(), key=lambda each: each.likeness, default=Agreement(Likeness.IDENTICAL))
        runs = f"{len(run.outputs):,} runs on {run.device}"
        if worst.likeness is not Likeness.DIFFERENT:
            text = f"{worst.buffer} {worst.likeness}" if worst.likeness else "every output is identical, bit for bit"
            verdict.evidence.append(Note(f"in {runs}, {text}", Label.REPEATS))
            return None
        odd = sum(out in found and found[out].likeness is Likeness.DIFFERENT for out in run.outputs)
        verdict.evidence.append(Note(f"{odd:,} of {runs} differed from the commonest result", Label.REPEATS))
        return disagreement(f"{self.name} gives different results from the same inputs", worst, verdict)

    def _across_devices(self, verdict: Verdict) -> Event | None:
        if len(self.runs) < 2:
            return None
        groups: list[list[Replayed]] = []
        for run in (run for run in self.runs if run.outputs):
            agreeing = (group for group in groups if self._between(group[0], run).likeness is not Likeness.DIFFERENT)
            if group := next(agreeing, None):
                group.append(run)
            else:
                groups.append([run])
        groups.sort(key=len, reverse=True)
        base = groups[0][0] if groups else None
        width = max(len(run.device) for run in self.runs)
        rows = [f"{run.device:<{width}}  {self._row(run, base, groups)}" for run in self.runs]
        verdict.evidence.append(Note("those with the same letter agree", "devices", lines=rows))
        if len(groups) < 2:
            return None
        summary = f"{self.name} gives different results on {groups[0][0].device} and {groups[1][0].device}"
        return disagreement(summary, self._between(groups[0][0], groups[1][0]), verdict)

    def _unexpected(self, verdict: Verdict) -> Event | None:
        """Compare the results with the right ones, if the capsule holds them."""
        for run in (run for run in self.runs if run.outputs):
            for buffer in self.capsule.buffers:
                if buffer.expected:
                    found = buffer_agreement(buffer, self.capsule.file(buffer.expected), run.outputs[0] / buffer.file)
                    if found.likeness is Likeness.DIFFERENT:
                        return disagreement(f"{self.name} gives a wrong result on {run.device}", found, verdict)
        return None

    def _between(self, one: Replayed, other: Replayed) -> Agreement:
        return agreement(self.capsule, one.outputs[0], other.outputs[0])

    def _row(self, run: Replayed, base: Replayed | None, groups: list[list[Replayed]]) -> str:
        if base is None or not run.outputs:
            return f"-  {run.event.fault.summary if run.event else 'no result'}"
        letter = chr(ord("A") + next(at for at, group in enumerate(groups) if any(run is each for each in group)))
        if run is base:
            return f"{letter}  the others are compared with this one"
        found = self._between(base, run)
        detail = f": {found.difference.summary}" if found.difference else ""
        return f"{letter}  {found.buffer or 'every output'} {found.likeness}{detail}"


def disagreement(summary: str, found: Agreement, verdict: Verdict) -> Event:
    """Also gives the verdict `compare`'s account of it, unless it has one."""
    verdict.comparison = verdict.comparison or (found.difference.comparison if found.difference else None)
    return Event(fault=Fault(cause=Cause.WRONG_RESULT, summary=summary), evidence=found.notes())


def replay_on_devices(
    capsule: Capsule, devices: list[str], repeat: int, check: bool, scratch: Path, timeout: float
) -> tuple[Verdict, list[Replayed]]:
    replayer = replayer_of(capsule.kind)
    if replayer is None or sys.platform != "linux":
        why = f"`replay` cannot run a capsule of the kind {capsule.kind}" if not replayer else "`replay` needs Linux"
        step = Step(capsule.how_to_run or "Run the capsule's own script, or upgrade firstfault.")
        return Verdict(outcome=Outcome.INCONCLUSIVE, summary=why, next_steps=[step]), []
    work = Replay(capsule, replayer, scratch)
    for device in [*devices] or (None,):
        work.run(device, repeat, timeout)
    verdict = work.verdict()
    if check or (len(devices) > 1 and verdict.comparison):  # the checker says which device is wrong, or why they differ
        work.check_each(devices, timeout, is_asked=check)
        verdict, check = work.verdict(), check or bool(work.checks.checked)
    if not check and work.runs and not (verdict.fault and verdict.fault.thread):
        command = shlex.join(["firstfault", "replay", "--check", str(capsule.path)])
        verdict.next_steps.append(
            Step("Check it for stray accesses, races and uninitialised reads:", command, Action.REPLAY)
        )
    return verdict, work.runs
