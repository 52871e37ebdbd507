"""Check one launch on Oclgrind. A race or an uninitialised read counts once an experiment shows its effect."""

import math
import tempfile
import time
from pathlib import Path

from firstfault.capsules.agreement import Likeness, agreement, depends_on_fill
from firstfault.capsules.format import Capsule
from firstfault.model.cause import Cause, Certainty
from firstfault.model.coverage import RaceCheck
from firstfault.model.event import Event
from firstfault.model.fault import Note
from firstfault.model.label import Label
from firstfault.model.tag import Tag
from firstfault.platforms.api import CannotReplay, Checked
from firstfault.platforms.opencl.replay import oclgrind
from firstfault.platforms.opencl.replay.details import details_of
from firstfault.platforms.opencl.replay.experiments import Experiments
from firstfault.platforms.opencl.replay.miscompiles import DEVICE_RESULT, compare_with_device
from firstfault.platforms.opencl.replay.packing import SOURCE, UNWRITTEN_WORD
from firstfault.platforms.opencl.replay.reports import events_in

_BOUNDS, _UNINITIALISED = "bounds", "uninitialised reads"
EVERY_CHECK = (_BOUNDS, RaceCheck.ALL, _UNINITIALISED, DEVICE_RESULT)
_SMALL_LAUNCH = 1 << 13  # work-items, which take about as long as starting does


def is_large(capsule: Capsule) -> bool:
    return math.prod(details_of(capsule).global_size) > _SMALL_LAUNCH


def check(capsule: Capsule, device: str | None, scratch: Path, timeout: float) -> Checked:
    oclgrind.require_library()
    if SOURCE not in capsule.files:
        raise CannotReplay(f"Oclgrind needs the source of {capsule.kernel}, and the program loaded it as a binary")
    device = None if device == oclgrind.DEVICE else device
    checker = _Checker(Experiments(capsule, device, Path(tempfile.mkdtemp(dir=scratch)), time.monotonic() + timeout))
    # Overruns and races nearly always show in the first or the last work-group.
    ends = checker.run(ends_only=True) if is_large(capsule) else None
    whole = None if ends and ends.events else checker.run(ends_only=False)
    if not (found := whole or ends):
        raise CannotReplay(f"Oclgrind had not finished {capsule.kernel} after {timeout:.0f} s")
    if not whole and not found.events:
        found.not_checked.append("all but the launch's first and last work-group, for lack of time")
    arguments = details_of(capsule).arguments
    if any(each.buffer is not None and each.size != capsule.buffers[each.buffer].size for each in arguments):
        found.not_checked.append("overruns from a sub-buffer into another argument that it overlaps")
    return found


class _Checker:
    def __init__(self, experiments: Experiments) -> None:
        self.experiments, self.capsule = experiments, experiments.capsule
        # The check for uninitialised reads knows fewer instructions than the others, and an optimiser makes some more.
        self.attempts = [(oclgrind.UNINITIALISED, ""), (oclgrind.UNINITIALISED, "-cl-opt-disable"), ({}, "")]
        self.harmless: list[Note] = []  # reports of uninitialised reads that changed nothing

    def run(self, *, ends_only: bool) -> Checked | None:
        """Return None if it ran out of time with nothing found."""
        while True:
            checks, options = self.attempts[0]
            run = self.experiments.simulate(checks | oclgrind.RACES, options=options, ends_only=ends_only)
            found = self._weigh(events_in(run.log, self.capsule), run, ends_only=ends_only)
            if found.events or not checks or not (run.problem or run.fell_silent or self.harmless):
                break
            # A flood of harmless reports may have hidden others, and would come again for the whole launch.
            del self.attempts[: -1 if self.harmless else 1]
            if not (run.problem or run.fell_silent):
                break
        if not found.events and run.problem:
            raise CannotReplay(f"Oclgrind cannot run {self.capsule.kernel}: {run.problem}")
        if not found.events and not run.result:
            return found if found.leads else None
        found.warnings += self.harmless
        if checks or self.harmless:
            found.checked.append(_UNINITIALISED)
        else:
            found.not_checked.append(f"uninitialised reads in {self.capsule.kernel}, which Oclgrind cannot follow")
        if run.result and not found.events and not ends_only:
            compare_with_device(self.experiments, run.result, found)
        return found

    def _weigh(self, events: list[Event], run: oclgrind.Simulation, *, ends_only: bool) -> Checked:
        found = Checked(checked=[_BOUNDS, RaceCheck.ALL])
        races = [event for event in events if event.fault.cause is Cause.DATA_RACE]
        reads = [event for event in events if event.fault.cause is Cause.UNINITIALIZED_READ]
        # Healthy libraries lean on what devices do beyond the standard, such as one fence serving for both.
        excused = self.capsule.is_library and not self.capsule.fault
        barriers = [event for event in races if Tag.DIVERGENT_BARRIER in event.tags and not excused]
        if found_outright := [event for event in events if event in barriers or event not in races + reads]:
            found.events = found_outright
        elif races and not excused and (shown := self._race_effect(races, run, ends_only=ends_only)):
            found.events = _with_effect(races, shown)
        elif reads and (shown := self._read_effect(ends_only=ends_only)):
            found.events = _with_effect(reads, shown)
        elif reads:
            suspicion = f"Oclgrind suspects that {reads[0].fault.summary}, at {reads[0].fault.source or 'some line'}"
            self.harmless = [Note(f"{suspicion}, but its results do not change with what the memory holds")]
        if races and not found.events:
            why = "it is in pyopencl's own code" if excused else "running the work-items in reverse changes no result"
            races[0].evidence.append(Note(why, Label.UNPROVEN))
            found.leads, found.checked = races[:1], [_BOUNDS]
        return found

    def _race_effect(self, races: list[Event], run: oclgrind.Simulation, *, ends_only: bool) -> Note | None:
        experiments = self.experiments
        if run.result:
            depends = experiments.depends_on_order(run.result, ends_only=ends_only)
        else:  # the simulator is too slow for it, and a CPU device also runs work-items one after another
            results = [experiments.on_device(each) for each in (self.capsule, experiments.reversed)]
            depends = _differ(self.capsule, *results) or None
        if depends:
            return Note("its results change when the work-items run in another order", "matters", Certainty.CONFIRMED)
        # Neither order interleaves two work-items, so neither can lose an update.
        if any(Tag.LOST_UPDATE in event.tags for event in races):
            return Note("work-items read and write one place, so an update can be lost", "matters")
        return (
            Note("there was no time to try another order", "matters?", Certainty.INFERRED) if depends is None else None
        )

    def _read_effect(self, *, ends_only: bool) -> Note | None:
        experiments, capsule = self.experiments, self.capsule
        zeroed, again = (experiments.on_device(capsule, "--local=0") for _ in range(2))
        # A flag or a count may react to 1 alone.
        for word, local in ((0xFFFFFFFF, UNWRITTEN_WORD), (1, 2)):
            filled = experiments.on_device(capsule, f"--unwritten={word}", f"--local={local}")
            if bool(zeroed) != bool(filled) or (
                zeroed and again and filled and depends_on_fill(capsule, zeroed, again, filled, byte=word & 0xFF)
            ):
                return Note("its results change with what that memory holds", "matters", Certainty.CONFIRMED)
        fills = (f"-ftrivial-auto-var-init={fill}" for fill in ("zero", "pattern"))
        private = [experiments.simulate({}, options=fill, ends_only=ends_only).result for fill in fills]
        if _differ(capsule, *private):
            return Note("its results change with a private variable's first value", "matters", Certainty.CONFIRMED)
        if not zeroed:
            return Note("no device could run it with other contents", "matters?", Certainty.INFERRED)
        return None


def _differ(capsule: Capsule, one: Path | None, other: Path | None) -> bool:
    return bool(one and other and agreement(capsule, one, other).likeness is Likeness.DIFFERENT)


def _with_effect(events: list[Event], effect: Note) -> list[Event]:
    for event in events:
        event.evidence.append(effect)
        if effect.certainty is Certainty.INFERRED:
            event.fault.certainty = Certainty.INFERRED
    return events
