"""Run the `--reference` command as seldom as is safe, and compare a trial's result with its own."""

import filecmp
import hashlib
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from firstfault.experiments.design import Design
from firstfault.experiments.isolation.view import View
from firstfault.experiments.parameters import command_of, fill
from firstfault.experiments.running.messages import telling_line
from firstfault.experiments.running.process import Ending, Inconclusive, Setting, execute
from firstfault.experiments.services import TrialServices
from firstfault.experiments.trial import Failure, How
from firstfault.model.cause import Outcome
from firstfault.model.verdict import Verdict

UNSTEADY = "the reference gives a different result each time that it runs"
_AGREEMENTS_FOR_TRUST = 3
_CLOCK_TICK_SECONDS = 0.01  # two writes within one tick get the same time stamp


class Capture:
    """Takes one run's result: its standard output, or what it wrote to `--output`. Made just before the run."""

    def __init__(self, design: Design, values: Mapping[str, str], view: View) -> None:
        self._path = Path(design.cwd, fill(design.output, values)) if design.output else None
        self._view = view
        self._before = {name: path.stat().st_ctime_ns for name, path in self._files()}
        if self._before:
            time.sleep(_CLOCK_TICK_SECONDS)

    def take(self, ending: Ending, scratch_root: Path) -> Path | None:
        """A copy under `scratch_root`. A file that an earlier run left is no result of this one."""
        folder = Path(tempfile.mkdtemp(dir=scratch_root))
        if self._path is None:
            return Path(shutil.move(ending.stdout, folder / "stdout.txt"))
        written = [(name, path) for name, path in self._files() if self._before.get(name) != path.stat().st_ctime_ns]
        for name, path in written:
            copy = folder / name.relative_to(self._path.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        return folder / self._path.name if written else None

    def _files(self) -> Iterator[tuple[Path, Path]]:
        """List the result's files that the view has changed: the program's name for each, and where it is kept."""
        if self._path is None:
            return
        top = self._view.written(self._path)
        entries = (Path(parent, name) for parent, _, names in os.walk(top) for name in names)
        for name in [self._path, *(self._path / entry.relative_to(top) for entry in entries)]:
            if (path := self._view.written(name)).is_file() and not path.is_symlink():
                yield name, path


@dataclass
class _Answer:
    path: Path
    seconds: float
    agreements: int = 0  # how many more runs gave the same
    changes: bool = False  # an earlier run gave another, so the input may change between trials


class Reference:
    """Caches the reference's output by setting. Until proved deterministic, it reruns before a mismatch counts."""

    def __init__(self, design: Design, services: TrialServices, scratch_root: Path) -> None:
        self._design, self._scratch_root = design, scratch_root
        self._compare = partial(services.compare_results, rtol=design.rtol, atol=design.atol)
        self._answers: dict[tuple[str, ...], _Answer] = {}
        self._lock = threading.Lock()

    def judge(
        self, result: Path | None, values: Mapping[str, str], setting: Setting, timeout: float | None
    ) -> tuple[Failure | None, float]:
        """What is wrong with the result, if there is one, and how long the reference takes."""
        with self._lock:
            key = tuple(values.values())
            fresh = key not in self._answers or self._design.reset is not None  # which may make new input
            answer = self._renew(key, values, setting, timeout) if fresh else self._answers[key]
            while result and (verdict := self._difference(answer.path, result)):
                if answer.agreements >= _AGREEMENTS_FOR_TRUST and not answer.changes:
                    return _wrong(verdict, answer.path, result), answer.seconds
                answer = self._renew(key, values, setting, timeout)
                if answer.agreements:
                    return _wrong(verdict, answer.path, result), answer.seconds
                if fresh:
                    raise Inconclusive(UNSTEADY)
                fresh = True
            return None, answer.seconds

    def _renew(
        self, key: tuple[str, ...], values: Mapping[str, str], setting: Setting, timeout: float | None
    ) -> _Answer:
        def run(view: View) -> _Answer:
            return self._run(values, replace(setting, view=view), timeout)

        # It must not start from what the program left, such as a later checkpoint. But a reset may have made its input.
        answer = run(setting.view) if self._design.reset else setting.protection.run(run)
        path = answer.path
        if earlier := self._answers.get(key):
            same = _identical(earlier.path, path) or self._compare(earlier.path, path).outcome is Outcome.CLEAN
            answer.agreements, answer.changes = (earlier.agreements + 1) * same, earlier.changes or not same
            shutil.rmtree(earlier.path.parent)
        self._answers[key] = answer
        return answer

    def _run(self, values: Mapping[str, str], setting: Setting, timeout: float | None) -> _Answer:
        capture = Capture(self._design, values, setting.view)
        ending = execute(command_of(self._design.reference or "", values), setting, "reference", timeout)
        if ending.status != 0:
            raise Inconclusive(f"the reference {ending}: {telling_line(ending)}".removesuffix(": "))
        path = capture.take(ending, self._scratch_root)
        if path is None or (path.is_file() and not path.stat().st_size):
            raise Inconclusive(f"the reference wrote nothing to {self._design.output or 'standard output'}")
        return _Answer(path, ending.seconds)

    def _difference(self, expected: Path, actual: Path) -> Verdict | None:
        if _identical(expected, actual):
            return None
        verdict = self._compare(expected, actual)
        return None if verdict.outcome is Outcome.CLEAN else verdict


def _identical(one: Path, other: Path) -> bool:
    return filecmp.cmp(one, other, shallow=False)


def _wrong(verdict: Verdict, expected: Path, actual: Path) -> Failure:
    if verdict.outcome is Outcome.INCONCLUSIVE:
        raise Inconclusive(f"the results could not be compared: {verdict.summary}")
    if expected.is_file() and actual.is_file() and _digest(expected) == _digest(actual, expected.stat().st_size):
        raise Inconclusive("the reference's result is cut short: the program's agrees with it, and goes on")
    return Failure(how=How.WRONG, message=verdict.summary, verdict=verdict, digest=_digest(actual))


def _digest(result: Path, length: int = 1 << 62) -> str:
    """Of a file or a folder, or of its first `length` bytes."""
    digest = hashlib.sha256()
    for path in filter(Path.is_file, sorted([result, *result.rglob("*")])):
        with path.open("rb") as file:
            while block := file.read(min(length, 1 << 20)):
                digest.update(block)
                length -= len(block)
    return digest.hexdigest()[:16]
