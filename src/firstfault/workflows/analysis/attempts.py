"""Judge a saved run or a job's folder of runs: choose the attempt to report, and summarise the others."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from firstfault.model.cause import Cause, Outcome
from firstfault.model.event import Findings
from firstfault.model.fault import Note
from firstfault.model.verdict import Verdict
from firstfault.model.wording import first_few
from firstfault.recorded.attempts import Attempt, attempts_of, open_all, run_folders
from firstfault.runfolder.folder import DamagedManifest, SavedRun, is_run
from firstfault.runfolder.settings import Settings
from firstfault.workflows.analysis.multi_host import judge_attempt
from firstfault.workflows.analysis.next_steps import advise
from firstfault.workflows.analysis.run import judge_run

_MOST_NAMED = 3
_MOST_ATTEMPTS = 10  # the latest ones are read


def judge_saved(paths: Sequence[Path], more: Findings | None = None) -> Verdict | None:
    """None unless each path is a saved run or a job's folder. `more` is what the job's other evidence shows."""
    try:
        chosen = choose_attempt(paths, more)
    except DamagedManifest as error:
        if len(paths) > 1 or not is_run(paths[0]):
            raise
        # The output, the recordings and the dumps can still show a fault, though not that there was none.
        run = SavedRun(path=paths[0].absolute(), command=[], cwd="", host="", started=0, settings=Settings())
        run.gaps = [str(error)]
        return judge_attempt(Attempt([run]), [], more) if more else judge_run(run)
    return chosen and chosen[1]


def choose_attempt(paths: Sequence[Path], more: Findings | None = None) -> tuple[Attempt, Verdict] | None:
    folders = [run_folders(path) for path in paths]
    if not all(folders):
        return None
    gaps: list[str] = []
    runs = open_all(list(dict.fromkeys(folder for own in folders for folder in own)), gaps)
    if runs and all(run.attached for run in runs):
        from firstfault.workflows.analysis.attached import judge_attached

        return Attempt(runs), judge_attached(runs)
    attempts = attempts_of([run for run in runs if not run.attached])
    judged = [(attempt, _judge(attempt, gaps)) for attempt in attempts[-_MOST_ATTEMPTS:]]
    attempt, verdict = _most_telling(judged)
    if more:
        verdict = judge_attempt(attempt, gaps, more)
    elif beside := [name for path, own in zip(paths, folders, strict=True) for name in _beside(path, own)]:
        verdict.not_checked.append(
            f"{first_few(beside, _MOST_NAMED)}, beside the runs: name them too, to have them read"
        )
    if len(attempts) > 1:
        _tell_of_others(verdict, attempt, judged, unread=len(attempts) - len(judged))
    verdict.run_folder = verdict.run_folder or os.path.commonpath([path.absolute() for path in paths])
    return attempt, verdict


def _judge(attempt: Attempt, gaps: list[str]) -> Verdict:
    if len(attempt.runs) == 1 and not attempt.runs[0].member and not gaps:
        return advise(judge_run(attempt.runs[0]), attempt.runs[0])
    return judge_attempt(attempt, gaps)


def _beside(path: Path, runs: Sequence[Path]) -> list[str]:
    """A scheduler's log may be of any attempt, and repeats the output, so only the user can say that it belongs."""
    return [] if path in runs else sorted(entry.name for entry in set(path.iterdir()) - set(runs))


def _most_telling(judged: Sequence[tuple[Attempt, Verdict]]) -> tuple[Attempt, Verdict]:
    """A scheduler's restarts are one job, with one first fault. A job that was submitted again may have been fixed."""
    latest, verdict = judged[-1]
    faulty = [(attempt, own) for attempt, own in judged if own.fault and own.fault.cause is not Cause.KILLED]
    if latest.job is not None:
        return next((each for each in faulty if each[0].job == latest.job), judged[-1])
    return faulty[-1] if faulty and verdict.outcome is not Outcome.CLEAN else judged[-1]


def _tell_of_others(verdict: Verdict, chosen: Attempt, judged: Sequence[tuple[Attempt, Verdict]], unread: int) -> None:
    total = unread + len(judged)
    notes: list[Note] = []
    for number, (attempt, other) in enumerate(judged, unread + 1):
        if attempt is chosen:
            notes.insert(0, Note(f"this is attempt {number} of {total}"))
        else:
            level = f"fault[{other.fault.cause}]" if other.fault else other.outcome
            notes.append(Note(f"attempt {number}: {level}: {other.summary}", lines=_command_for(attempt)))
    verdict.warnings[:0] = notes
    if unread:
        verdict.not_checked.append(f"attempts 1 to {unread}: give `explain` their folders")


def _command_for(attempt: Attempt) -> list[str]:
    paths = [run.path for run in attempt.runs]
    if not all(run.member for run in attempt.runs):
        return []  # the first run has the job's own folder
    if len(paths) > 1 and set(paths[0].parent.glob(f"*{paths[0].suffix}")) == set(paths):
        return [f"firstfault explain {shlex.quote(str(paths[0].parent))}/*{shlex.quote(paths[0].suffix)}"]
    return [shlex.join(["firstfault", "explain", *map(str, paths)])] if len(paths) <= 4 else []
