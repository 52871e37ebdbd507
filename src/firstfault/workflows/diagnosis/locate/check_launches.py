"""Check captured launches alone: one of each kernel and shape, then the others, from the last one backwards."""

import hashlib
import math
import os
import shutil
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from msgspec.structs import replace

from firstfault import children
from firstfault.capsules.format import Capsule
from firstfault.model.cause import Action
from firstfault.model.coverage import RaceCheck
from firstfault.model.fault import Note, Step
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted
from firstfault.platforms.api import CannotReplay
from firstfault.workflows.diagnosis.locate.session import Session
from firstfault.workflows.replay.pack import check_step, keep, replayer_of
from firstfault.workflows.replay.trials import Replay

LONGEST_CHECK = 90.0  # seconds, so that one slow kernel cannot take the others' turn
_NAMES_SHOWN = 3
_WINDOW_LAUNCHES, _WINDOW_BYTES = 512, 512 << 20  # what one rerun captures
_BATCH = 64  # launches that are packed and screened together
# For a program that passes, the other launches are checked only if that is quick.
_QUICK_LAUNCHES, _QUICK_BYTES, _QUICK_RERUN_SECONDS, _QUICK_SECONDS = 1000, 4 << 20, 5.0, 30.0


class LaunchChecks:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.works: list[Replay] = []
        self.duplicates = 0  # launches with the same code, arguments and bytes as one that passed
        self._passed: set[bytes] = set()

    def check_samples(self, samples: Sequence[Replay], *, program_failed: bool) -> Replay | None:
        """Return the first faulty launch."""
        # In case the time runs out, the user's own kernels come first, each with its shapes nearest a failure.
        works = sorted(samples, key=lambda work: work.capsule.launch or 0)
        kernels = list(dict.fromkeys(work.capsule.kernel for work in works))
        works = sorted(works[::-1] if program_failed else works, key=lambda work: kernels.index(work.capsule.kernel))
        if not works or not self.session.start(f"checking {counted(len(works), 'launch', 'launches')} in isolation"):
            return None
        self.works += works
        deadline = time.monotonic() + self.session.left(0.6)
        own, others = ([work for work in works if work.capsule.is_library is wanted] for wanted in (False, True))
        return (self._check(own, deadline) if own else None) or (self._check(others, deadline) if others else None)

    def check_others(self) -> Replay | None:
        session, passed = self.session, self._checked()
        others = session.launches - len(self.works)
        if others <= 0 or not passed:
            return None
        usual_size = sum(work.capsule.size for work in passed) / len(passed)
        seconds = session.left(0.7)
        if not session.is_thorough:
            is_small = others <= _QUICK_LAUNCHES and others * usual_size <= _QUICK_BYTES
            if not is_small or session.rerun_seconds > _QUICK_RERUN_SECONDS:
                return None
            seconds = min(seconds, _QUICK_SECONDS)
        deadline, last = time.monotonic() + seconds, session.last_launch
        session.plan.say(f"checking the other {counted(others, 'launch', 'launches')}, the last first")
        sampled = {key for key, work in session.works.items() if work in self.works}
        self._passed = {_fingerprint(work.capsule) for work in passed}
        window = max(min(_WINDOW_LAUNCHES, int(min(_WINDOW_BYTES, session.plan.capsule_limit / 4) / usual_size)), 1)
        while last > 0 and time.monotonic() + session.rerun_seconds < deadline:
            found = session.capture_launches(max(last - window + 1, 1), last)
            found = [taken for taken in reversed(found) if (taken.symbol, taken.row.launch) not in sampled]
            for at in range(0, len(found), _BATCH):
                works = [session.work_on(taken) for taken in found[at : at + _BATCH] if time.monotonic() < deadline]
                if faulty := self._check_distinct(works, deadline):
                    return faulty
            for taken in found:
                shutil.rmtree(taken.folder, ignore_errors=True)
            last -= window
        return None

    def _check_distinct(self, works: list[Replay], deadline: float) -> Replay | None:
        prints = [_fingerprint(work.capsule) for work in works]
        new = {mark: work for mark, work in zip(prints, works, strict=True) if mark not in self._passed}
        if faulty := self._check(list(new.values()), deadline):
            return faulty
        passed = {mark: work for mark, work in new.items() if _has_passed(work)}
        self.works += passed.values()
        self._passed |= passed.keys()
        self.duplicates += sum(mark in self._passed for mark in prints) - len(passed)
        for work in (work for work in works if not work.checks.leads and not work.doubts):
            shutil.rmtree(work.capsule.path)
        return None

    def _check(self, works: list[Replay], deadline: float) -> Replay | None:
        self._screen(works, (deadline - time.monotonic()) * 2 / 3)

        def check(work: Replay) -> Replay:
            if not work.checks.checked and (left := deadline - time.monotonic()) > 1:
                work.check(None, min(left, LONGEST_CHECK))
            return work

        done = threading.Event()
        width = min(len(os.sched_getaffinity(0)), 4)
        pool = ThreadPoolExecutor(width, initializer=children.stop_when, initargs=(done,))
        try:
            return next((work for work in pool.map(check, works) if work.checks.events), None)
        finally:
            done.set()
            pool.shutdown(cancel_futures=True)

    def _screen(self, works: list[Replay], timeout: float) -> None:
        alike = [work for work in works if work.capsule.kind == works[0].capsule.kind]
        if len(alike) > 1 and (replayer := replayer_of(alike[0].capsule.kind)) and replayer.screen:
            with suppress(CannotReplay):  # each one's own check then says why
                cleared = replayer.screen([work.capsule for work in alike], self.session.scratch, timeout)
                for work, findings in zip(alike, cleared, strict=True):
                    work.checks = findings or work.checks

    def _checked(self) -> list[Replay]:
        return [work for work in self.works if _has_passed(work)]

    def report(self, verdict: Verdict) -> bool:
        """Add what was and was not checked to a verdict that blames no launch. Return whether any was checked."""
        session, done = self.session, self._checked()
        leads = [work for work in self.works if work.checks.leads]
        if done:
            count, total = len(done) + self.duplicates, max(session.launches, len(done) + self.duplicates)
            checks = dict.fromkeys(what for work in done for what in work.checks.checked)
            # Beside a race, no kind of race is ruled out.
            passed = ", ".join(what for what in checks if not (leads and what in set(RaceCheck)))
            share = f"{count:,} of {counted(total, 'launch', 'launches')} ({math.floor(1000 * count / total) / 10:g}%)"
            verdict.evidence.append(Note(text := f"{share} passed checks of {passed}", "sampled"))
            session.ruled_out.append(text)
            verdict.not_checked += [each for work in done for each in work.checks.not_checked]
            if count < total:
                more = "" if session.is_thorough else "; with --budget, more are checked"
                rest = counted(total - count, "launch", "launches")
                verdict.not_checked.append(f"stray reads and races in the other {rest}{more}")
        gaps = list(dict.fromkeys(gap for work in self.works for gap in work.gaps))
        session.not_checked += gaps[:_NAMES_SHOWN]
        session.not_checked += [f"{len(gaps) - _NAMES_SHOWN} more like these"] if gaps[_NAMES_SHOWN:] else []
        if skipped := [work.name for work in self.works if not work.checks.checked and not work.gaps]:
            session.out_of_time(f"checking {some_kernels(skipped)}")
        for work in self.works:
            warnings = work.checks.warnings if session.has_failed else work.warnings
            verdict.warnings += [note for note in warnings if note not in verdict.warnings]
            session.next_steps += work.obstacles.next_steps
        if session.has_failed:
            firsts = {work.capsule.kernel: work for work in reversed(leads)}
            for number, work in enumerate(list(firsts.values())[::-1][:_NAMES_SHOWN], 1):
                self._add_lead(verdict, work, number)
        return bool(done)

    def _add_lead(self, verdict: Verdict, work: Replay, number: int) -> None:
        lead = work.checks.leads[0]
        keep(work.capsule, self.session.folder / f"lead-{number}")
        source = lead.fault.source
        where = f"{lead.fault.summary}, at {source}" if source else lead.fault.summary
        lines = [source.text.strip()] if source and source.text else []
        verdict.evidence.append(Note(f"{where}. That it made the program fail is not shown", "lead", lines=lines))
        step = Step(f"Look into this lead: {where}. To check that launch alone:", action=Action.REPLAY)
        self.session.next_steps.append(replace(step, command=check_step(work.capsule).command))


def _has_passed(work: Replay) -> bool:
    return bool(work.checks.checked) and not work.gaps


def _fingerprint(capsule: Capsule) -> bytes:
    digest = hashlib.blake2b(repr((capsule.kernel, capsule.grid, capsule.block, capsule.details)).encode())
    for name in capsule.files:
        digest.update(capsule.file(name).read_bytes())
    return digest.digest()


def some_kernels(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    others = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {counted(others, 'other kernel')}" if others > 0 else "")
