"""When no run has located a fault, check a sample of the launches alone, then run every launch twice."""

import time
from collections import Counter
from collections.abc import Sequence

from firstfault.capsules.agreement import Likeness, buffer_agreement
from firstfault.capsules.request import Mode, Request
from firstfault.capsules.taken import State, Taken, kind_of, recordings, symbol_of, timings_in
from firstfault.judge import judge
from firstfault.model.cause import Cause, Certainty, Outcome
from firstfault.model.coverage import Unseen
from firstfault.model.event import Event, Findings
from firstfault.model.fault import Note
from firstfault.model.label import Label
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.settings import Settings
from firstfault.workflows.diagnosis.locate.check_launches import LONGEST_CHECK, LaunchChecks, some_kernels
from firstfault.workflows.diagnosis.locate.first_fault import blame, blame_upstream
from firstfault.workflows.diagnosis.locate.session import Session, Watched
from firstfault.workflows.diagnosis.locate.trace_launches import capture_wrong_launch, find_wrong_launch, replay_alone
from firstfault.workflows.replay.pack import raise_the_limit, short_name
from firstfault.workflows.replay.trials import Replay, disagreement

_SAMPLES_ACROSS_DEVICES = 64  # of each kernel and shape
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
        self.checks = LaunchChecks(session)
        self.slowest: Counter[str] = Counter()  # nanoseconds, by kernel

    def carry_out(self) -> Verdict:
        samples = self._sample()
        shapes = samples  # kernels of different programs may share a name, and the recorder tells them apart
        if len(self.session.plan.devices) > 1:
            shapes = list({(w.capsule.kernel, w.capsule.grid, w.capsule.block): w for w in reversed(samples)}.values())
        found = (
            self._across_devices(samples)
            or self._blame_checked(self.checks.check_samples(shapes, program_failed=bool(self.verdict.exit_status)))
            or self._trace()
            or self._run_twice()
            or self._blame_checked(self.checks.check_others())
        )
        if not found:
            blind_spots, self.verdict.not_checked = self.verdict.not_checked, []
            was_checked = self.checks.report(self.verdict)
            self.verdict.not_checked[:0] = [b for b in blind_spots if not (was_checked and b in set(Unseen))]
        verdict = found or self.verdict
        for name, nanoseconds in self.slowest.most_common(_NAMES_SHOWN):
            if nanoseconds / 1e9 >= _NEAR_A_WATCHDOG:
                text = (
                    f"{name} ran for {nanoseconds / 1e9:.1f} s. Where a GPU drives a display, a watchdog ends a launch"
                )
                verdict.warnings.append(Note(f"{text} after 2 s on Windows, and some 5 to 10 s on Linux"))
        return verdict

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
            names = some_kernels([short_name(taken.kind, taken.symbol) for taken in refused])
            self.session.not_checked.append(f"{what} of {names}: {why or 'the program ended first'}")
            if refused[0].row.state == State.TOO_LARGE and not self.session.next_steps:
                sizes = sum(taken.row.bytes for taken in found)
                self.session.next_steps.append(raise_the_limit(2 * sizes))

    def _sample(self) -> list[Replay]:
        if not self.session.start("capturing a launch of each kernel and shape"):
            return []
        each = _SAMPLES_ACROSS_DEVICES if len(self.session.plan.devices) > 1 else 1
        _, found = self._capture(Request(mode=Mode.SAMPLE, samples=each), 0.3, guard=True)
        self._left_out("a check", found)
        passed = [taken for taken in found if taken.row.state in (State.PASSED, State.FAULTED)]
        return [self.session.work_on(taken) for taken in passed]

    def _blame_checked(self, work: Replay | None) -> Verdict | None:
        if not work:
            return None
        event = work.checks.events[0]
        earlier = blame_upstream(self.session, self.verdict, work, event.fault)
        return earlier or blame(self.session, self.verdict, work, event)

    def _across_devices(self, samples: list[Replay]) -> Verdict | None:
        devices = self.session.plan.devices
        step = f"replaying {counted(len(samples), 'launch', 'launches')} on {len(devices)} devices"
        if len(devices) < 2 or not samples or not self.session.start(step):
            return None
        deadline = time.monotonic() + self.session.left(0.6)
        agreed = 0
        for work in samples:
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
        verdict = blame(self.session, self.verdict, work, self._with_its_reason(work, event))
        verdict.comparison = found.comparison
        return verdict

    def _with_its_reason(self, work: Replay, wrong: Event) -> Event:
        """A checker's finding, if there is one, says why the results differ."""
        if self.session.start(f"checking {work.name} for the reason"):
            work.check(None, min(self.session.left(0.7), LONGEST_CHECK))
        self.session.not_checked += work.gaps + work.checks.not_checked
        self.session.next_steps += work.obstacles.next_steps
        # Results that differ show what a race can do.
        if not (reasons := work.checks.events + work.checks.leads):
            self.session.ruled_out += [f"{work.name} passes a check of {what}" for what in work.checks.checked]
            self.session.passed += work.checks.checked
            return wrong
        reason, work.checks.leads = reasons[0], []
        reason.evidence = [note for note in reason.evidence if note.label != Label.UNPROVEN]
        reason.evidence += [Note(wrong.fault.summary, "effect"), *wrong.evidence]
        return reason

    def _trace(self) -> Verdict | None:
        if not (found := find_wrong_launch(self.session)):
            return None
        wrong, pair = found
        if pair and (work := capture_wrong_launch(self.session, pair.other)):
            is_wrong_alone = replay_alone(self.session, work, wrong, pair)
            event = self._with_its_reason(work, wrong)
            return blame(self.session, self.verdict, work, event, confirmed=is_wrong_alone or event is not wrong)
        verdict = judge(Findings(events=[wrong]), self.verdict.exit_status)
        verdict.exit_status = self.verdict.exit_status
        return verdict

    def _run_twice(self) -> Verdict | None:
        if not self.session.start("running every launch twice, on the same inputs"):
            return None
        run, found = self._capture(Request(mode=Mode.TWICE), 0.6, guard=False)
        for taken in (taken for taken in found if taken.row.state == State.DISAGREED):
            work = self.session.work_on(taken)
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
        verdict = blame(self.session, self.verdict, work, event, confirmed=varies or event is not wrong)
        verdict.comparison = holder.comparison
        return verdict
