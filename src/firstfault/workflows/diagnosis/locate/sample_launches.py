"""When no run has located a fault, check a sample of the launches alone, then run every launch twice."""

import os
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from firstfault.capsules.agreement import Likeness, buffer_agreement
from firstfault.capsules.format import Capsule
from firstfault.capsules.request import Mode, Request
from firstfault.capsules.taken import State, Taken, kind_of, recordings, symbol_of, timings_in
from firstfault.model.cause import Cause, Certainty, Outcome
from firstfault.model.coverage import Unseen
from firstfault.model.event import Event
from firstfault.model.fault import Note, Reproducer
from firstfault.model.label import Label
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted
from firstfault.platforms.api import CannotReplay
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.settings import Settings
from firstfault.workflows.diagnosis.locate.reproduce import add_capsule
from firstfault.workflows.diagnosis.locate.session import Session, Watched
from firstfault.workflows.replay.pack import CAPSULE, pack, raise_the_limit, replayer_of, short_name
from firstfault.workflows.replay.trials import Replay, disagreement

_SAMPLES_ACROSS_DEVICES = 64  # of each kernel and shape
_LONGEST_CHECK = 90.0  # seconds, so that one slow kernel cannot take the others' turn
_REPEATS = 20
_NEAR_A_WATCHDOG = 1.0  # seconds
_NAMES_SHOWN = 3


def survey(session: Session, verdict: Verdict, guarded: Watched | None) -> Verdict:
    if guarded and not guarded.verdict.fault and guarded.run.timed_out_after is None:
        verdict.evidence.append(Note("a run with guard zones found no overrun", "guards"))
        verdict.not_checked = guarded.verdict.not_checked
        session.ruled_out.append("a run with guard zones found no overrun")
    elif guarded and guarded.verdict.fault and not verdict.fault:
        text = f"with guards, and new buffers filled with NaN, the program failed: {guarded.verdict.summary}"
        verdict.warnings.append(Note(text))
    return _Survey(session, verdict).carry_out()


class _Survey:
    def __init__(self, session: Session, verdict: Verdict) -> None:
        self.session, self.verdict = session, verdict
        self.slowest: Counter[str] = Counter()  # nanoseconds, by kernel

    def carry_out(self) -> Verdict:
        samples = self._sample()
        found = self._across_devices(samples) or self._check(samples) or self._run_twice()
        for name, nanoseconds in self.slowest.most_common(_NAMES_SHOWN):
            if nanoseconds / 1e9 >= _NEAR_A_WATCHDOG:
                text = (
                    f"{name} ran for {nanoseconds / 1e9:.1f} s. Where a GPU drives a display, a watchdog ends a launch"
                )
                self.verdict.warnings.append(Note(f"{text} after 2 s on Windows, and some 5 to 10 s on Linux"))
        return found or self.verdict

    def _work_on(self, capsule: Capsule) -> Replay:
        replayer = replayer_of(capsule.kind)
        assert replayer is not None
        return Replay(capsule, replayer, self.session.scratch)

    def _capture(self, request: Request, share: float, *, guard: bool) -> tuple[SavedRun, list[Taken]]:
        run, found = self.session.capture(Settings(guard=guard, dump=False), request, self.session.patience(share))
        for recording, timing in timings_in(run.path):
            self.slowest |= {short_name(kind_of(recording), symbol_of(recording, timing.kernel)): timing.nanoseconds}
        return run, found

    def _left_out(self, what: str, found: Sequence[Taken]) -> None:
        reasons: dict[str, list[Taken]] = {}
        for taken in (taken for taken in found if not taken.is_complete):
            too_large = "they would pass the limit on capsules' size"
            reasons.setdefault(too_large if taken.row.state == State.TOO_LARGE else taken.row.why or "", []).append(
                taken
            )
        for why, refused in reasons.items():
            names = _some([short_name(taken.kind, taken.symbol) for taken in refused])
            self.session.not_checked.append(f"{what} of {names}: {why or 'the program ended first'}")
            if refused[0].row.state == State.TOO_LARGE and not self.session.next_steps:
                sizes = sum(taken.row.bytes for taken in found)
                self.session.next_steps.append(raise_the_limit(2 * sizes))

    def _sample(self) -> list[Capsule]:
        if not self.session.start("capturing a launch of each kernel and shape"):
            return []
        each = _SAMPLES_ACROSS_DEVICES if len(self.session.plan.devices) > 1 else 1
        _, found = self._capture(Request(mode=Mode.SAMPLE, samples=each), 0.3, guard=True)
        self._left_out("a check", found)
        passed = [taken for taken in found if taken.row.state in (State.PASSED, State.FAULTED)]
        return [pack(taken, self.session.scratch / f"sample-{number}") for number, taken in enumerate(passed)]

    def _check(self, samples: list[Capsule]) -> Verdict | None:
        shapes = {(capsule.kernel, capsule.grid, capsule.block): capsule for capsule in reversed(samples)}
        # The user's own kernels come first, in case the time runs out.
        works = [self._work_on(c) for c in sorted(shapes.values(), key=lambda c: (c.is_library, c.launch or 0))]
        if not works or not self.session.start(f"checking {counted(len(works), 'launch', 'launches')} in isolation"):
            return None
        deadline = time.monotonic() + self.session.left(0.6)

        self._screen(works, self.session.left(0.4))

        def check(work: Replay) -> Replay:
            if not work.checks.checked and (left := deadline - time.monotonic()) > 1:
                work.check(None, min(left, _LONGEST_CHECK))
            return work

        pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 4))
        try:
            faulty = next((work for work in pool.map(check, works) if work.checks.events), None)
        finally:
            pool.shutdown(cancel_futures=True)
        if faulty:
            return self._blame(faulty, faulty.checks.events[0], confirmed=True)
        self._tell_of_checks(works)
        return None

    def _screen(self, works: list[Replay], timeout: float) -> None:
        replayer = replayer_of(works[0].capsule.kind)
        alike = [work for work in works if work.capsule.kind == works[0].capsule.kind]
        if replayer and replayer.screen and len(alike) > 1:
            with suppress(CannotReplay):  # each one's own check then says why
                cleared = replayer.screen([work.capsule for work in alike], self.session.scratch, timeout)
                for work, findings in zip(alike, cleared, strict=True):
                    work.checks = findings or work.checks

    def _tell_of_checks(self, works: list[Replay]) -> None:
        verdict, session = self.verdict, self.session
        done = [work for work in works if work.checks.checked and not work.gaps]
        if done:
            checks = ", ".join(dict.fromkeys(what for work in done for what in work.checks.checked))
            text = (
                f"{counted(len(done), 'launch', 'launches')}, one of each kernel and shape, passed checks of {checks}"
            )
            verdict.evidence.append(Note(text, "sampled"))
            verdict.not_checked = [each for each in verdict.not_checked if each not in set(Unseen)]
            verdict.not_checked += ["stray reads and races in the launches that were not sampled"]
            verdict.not_checked += [each for work in done for each in work.checks.not_checked]
            session.ruled_out.append(text)
        gaps = list(dict.fromkeys(gap for work in works for gap in work.gaps))
        session.not_checked += gaps[:_NAMES_SHOWN] + (
            [f"{len(gaps) - _NAMES_SHOWN} more like these"] if len(gaps) > _NAMES_SHOWN else []
        )
        if skipped := [work.name for work in works if not work.checks.checked and not work.gaps]:
            session.out_of_time(f"checking {_some(skipped)}")
        for work in works:
            verdict.warnings += [note for note in work.checks.warnings if note not in verdict.warnings]
            session.next_steps += work.obstacles.next_steps

    def _across_devices(self, samples: list[Capsule]) -> Verdict | None:
        devices = self.session.plan.devices
        step = f"replaying {counted(len(samples), 'launch', 'launches')} on {len(devices)} devices"
        if len(devices) < 2 or not samples or not self.session.start(step):
            return None
        deadline = time.monotonic() + self.session.left(0.6)
        agreed = 0
        for work in map(self._work_on, samples):
            if time.monotonic() > deadline:
                self.session.out_of_time(f"comparing the devices on launch {work.capsule.launch:,} and later ones")
                break
            for device in devices:
                work.run(device, 1, self.session.left(0.5))
            if (found := work.verdict()).fault and found.comparison:
                return self._blame_devices(work, found, agreed)
            if work.gaps or work.events:
                self.session.not_checked += work.gaps or [f"{work.name} on every device: {found.summary}"]
            agreed += not work.gaps and not work.events
        if agreed:
            text = f"they agree on {counted(agreed, 'launch', 'launches')}, given the same inputs"
            self.verdict.evidence.append(Note(text, "devices"))
        return None

    def _blame_devices(self, work: Replay, found: Verdict, agreed: int) -> Verdict:
        assert found.fault is not None
        earlier = Note(f"the devices agree on the {counted(agreed, 'captured launch', 'captured launches')} before it")
        event = Event(fault=found.fault, evidence=found.evidence + ([earlier] if agreed else []))
        verdict = self._blame(work, self._with_its_reason(work, event), confirmed=True)
        verdict.comparison = found.comparison
        return verdict

    def _with_its_reason(self, work: Replay, wrong: Event) -> Event:
        """A checker's finding, if there is one, says why the results differ."""
        if self.session.start(f"checking {work.name} for the reason"):
            work.check(None, min(self.session.left(0.7), _LONGEST_CHECK))
        self.session.not_checked += work.gaps + work.checks.not_checked
        self.session.next_steps += work.obstacles.next_steps
        if not work.checks.events:
            self.session.ruled_out += [f"{work.name} passes a check of {what}" for what in work.checks.checked]
            self.session.passed += work.checks.checked
            return wrong
        reason = work.checks.events[0]
        reason.evidence += [Note(wrong.fault.summary, "effect"), *wrong.evidence]
        return reason

    def _run_twice(self) -> Verdict | None:
        if not self.session.start("running every launch twice, on the same inputs"):
            return None
        run, found = self._capture(Request(mode=Mode.TWICE), 0.6, guard=False)
        for taken in (taken for taken in found if taken.row.state == State.DISAGREED):
            work = self._work_on(pack(taken, self.session.scratch / f"twice-{taken.recording.folder.name}"))
            if verdict := self._blame_disagreement(work):
                return verdict
            self.session.not_checked.append(f"a second run of the launches after {work.name}")
        self._left_out("a second run", found)
        if not any(taken.is_complete for taken in found) and (
            launches := sum(timing.launches for _, timing in timings_in(run.path))
        ):
            made = sum(recording.launch_count for recording in recordings(run.path))
            which = f"{launches:,} of " if launches < made else ""
            which += "" if run.timed_out_after is None else "the first "
            which += counted(max(made, launches), "launch", "launches")
            self.verdict.evidence.append(
                Note(f"{which} gave the same results again, up to rounding and order", "run twice")
            )
        return None

    def _blame_disagreement(self, work: Replay) -> Verdict | None:
        capsule, holder = work.capsule, Verdict(outcome=Outcome.FAULT, summary="")
        pairs = (buffer_agreement(b, *map(capsule.file, b.results[:2])) for b in capsule.buffers if len(b.results) > 1)
        differs = next((pair for pair in pairs if pair.likeness is Likeness.DIFFERENT), None)
        if differs is None:
            return None
        wrong = disagreement(f"{work.name} gave two different results from the same inputs", differs, holder)
        if self.session.start(f"replaying {work.name} alone, {_REPEATS} times"):
            work.run(None, _REPEATS, self.session.left(0.4))
            alone = work.verdict()
            wrong.evidence += [note for note in alone.evidence if note.label == Label.REPEATS]
            varies = bool(alone.fault and alone.fault.cause is Cause.WRONG_RESULT)
        else:
            varies = False
        if capsule.always_varies and work.runs and not varies:
            text = f"{work.name} gave another result each time in its program, and never alone: it keeps state"
            self.verdict.warnings.append(
                Note(f"{text} where firstfault cannot put it back", certainty=Certainty.INFERRED)
            )
            return None
        event = self._with_its_reason(work, wrong)
        verdict = self._blame(work, event, confirmed=varies or event is not wrong)
        verdict.comparison = holder.comparison
        return verdict

    def _blame(self, work: Replay, event: Event, *, confirmed: bool) -> Verdict:
        capsule, before = work.capsule, self.verdict
        capsule.fault = fault = work.placed(event.fault)
        fault.certainty = Certainty.CONFIRMED if confirmed else Certainty.OBSERVED
        fault.device_name = capsule.device
        capsule.path = capsule.path.rename(self.session.folder / CAPSULE)
        capsule.seal()
        self.verdict = verdict = Verdict(
            outcome=Outcome.FAULT,
            summary=fault.summary,
            fault=fault,
            evidence=event.evidence,
            consequences=[Note(f"perhaps: {before.summary}", certainty=Certainty.INFERRED)] if before.fault else [],
            warnings=before.warnings + work.checks.warnings,
            not_checked=work.checks.not_checked,
            next_steps=event.next_steps,
            reproducer=Reproducer(str(capsule.path), confirmed),
            exit_status=before.exit_status,
        )
        add_capsule(self.session, verdict, capsule)
        return verdict


def _some(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    others = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {counted(others, 'other kernel')}" if others > 0 else "")
