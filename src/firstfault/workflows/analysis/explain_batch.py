"""`explain --each`: explain every entry of a folder as its own job, and summarise them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path

from firstfault.judge.batch import summed_up
from firstfault.logs.blocks import blocks
from firstfault.logs.bundles import Allowance
from firstfault.logs.fields import FieldReader
from firstfault.logs.inputs import Inputs, natural, refusal
from firstfault.logs.project import checked
from firstfault.logs.scratch import Scratch
from firstfault.logs.source import read_head
from firstfault.model.batch import Batch, Judged
from firstfault.model.cause import Outcome
from firstfault.model.errors import InputError
from firstfault.model.verdict import Verdict
from firstfault.report.progress import terminal_progress
from firstfault.workflows.analysis.inputs import Examiner, with_names

BUILT_IN_FIELDS = ("host", "device", "driver", "version")
_WORTH_A_PROCESS = 500  # jobs
_MOST_PROCESSES = 8
_JOBS_AT_A_TIME = 125

_examiner = cache(Examiner)  # one for each process


def explain_each(
    paths: Sequence[str], fields: Sequence[str] = (), source: str | None = None
) -> tuple[Batch, list[str]]:
    """The batch, and the names of its fields. Each of `fields` is NAME=PATTERN."""
    _examiner.cache_clear()  # the project file may have changed since an earlier call
    extra = dict(map(_field, fields))
    users = FieldReader(_examiner().signatures, extra).users_names
    tree = None
    if source is not None:
        from firstfault.logs.source_tree import SourceTree

        tree = SourceTree(source)
    progress = terminal_progress()
    judged: list[Judged] = []
    with Scratch() as scratch:
        unpacked: dict[str, str] = {}
        damage: dict[Path, str] = {}
        jobs = [job for path in paths for job in _jobs_in(path, scratch, unpacked, damage)]
        if not jobs and not damage:
            raise InputError("no job to explain", fix="name a folder that holds a log, or a folder, for each job")
        for job in all_judged(jobs, extra):
            if tree:
                tree.annotated(job.verdict)
            for path in [path for path in damage if path.is_relative_to(job.job)]:
                _add_gap(job.verdict, damage.pop(path))
            judged.append(with_names(job, unpacked))
            progress.update(lambda: f"{len(judged):,} of {len(jobs):,} jobs")
        for path, gap in damage.items():  # a cut bundle stands for the jobs that it has lost
            judged.append(with_names(Judged(str(path), _inconclusive(gap), {}), unpacked))
    progress.clear()
    if missing := next((name for name in extra if not any(name in job.fields for job in judged)), None):
        raise InputError(f"--field {missing}: '{extra[missing]}' is in no job's logs or name")
    names = list(dict.fromkeys([*BUILT_IN_FIELDS, *users]))
    return summed_up(judged, names, numeric=[name for name in users if name not in BUILT_IN_FIELDS]), names


def _field(option: str) -> tuple[str, str]:
    name, _, pattern = option.partition("=")
    if not name or not pattern:
        raise InputError(f"--field {option} is not NAME=PATTERN", fix="as in --field 'angle=angle range is : +(\\S+)'")
    return name, checked(pattern, f"--field {name}")


def _inconclusive(why: str) -> Verdict:
    return Verdict(outcome=Outcome.INCONCLUSIVE, summary=why, not_checked=[why])


def _add_gap(verdict: Verdict, gap: str) -> None:
    verdict.not_checked.insert(0, gap)
    if verdict.outcome is Outcome.CLEAN:
        verdict.outcome, verdict.summary = Outcome.INCONCLUSIVE, gap


def _jobs_in(path: str, scratch: Scratch, unpacked: dict[str, str], damage: dict[Path, str]) -> list[str]:
    """A folder's or a bundle's entries. Any other file is one job."""
    try:
        if Path(path).is_dir():
            return _entries(path)
        if not (head := read_head(Path(path))).is_bundle:
            return [path]
        bundle = Inputs(scratch, _examiner()).unpack(Path(path), head, Allowance(Path(path)))
        folder = bundle.folder
        unpacked[str(folder)] = path
        damage |= {damaged: f"could not read all of {damaged} ({error})" for damaged, error in bundle.damage.items()}
        while (inside := _entries(str(folder))) != [str(folder)] and len(inside) == 1 and Path(inside[0]).is_dir():
            folder = Path(inside[0])
        return inside
    except OSError as error:
        raise refusal(path, error) from error


def _entries(folder: str) -> list[str]:
    from firstfault.runfolder.folder import is_run

    if is_run(Path(folder)):  # its files are not jobs
        return [folder]
    names = (entry.name for entry in os.scandir(folder) if not entry.name.startswith((".", "__MACOSX")))
    return [f"{folder.rstrip('/')}/{name}".removeprefix("./") for name in sorted(names, key=natural)]


def all_judged(jobs: Sequence[str], extra: Mapping[str, str]) -> Iterator[Judged]:
    processes = min(os.cpu_count() or 1, _MOST_PROCESSES, len(jobs) // _WORTH_A_PROCESS)
    if processes < 2:
        yield from _judged(extra, jobs)
        return
    from concurrent.futures import ProcessPoolExecutor

    shares = [jobs[start : start + _JOBS_AT_A_TIME] for start in range(0, len(jobs), _JOBS_AT_A_TIME)]
    pool = ProcessPoolExecutor(processes)
    try:
        for share in pool.map(partial(_all_at_once, extra), shares):
            yield from share
    finally:
        pool.shutdown(cancel_futures=True)


def _all_at_once(extra: Mapping[str, str], jobs: Sequence[str]) -> list[Judged]:
    return list(_judged(extra, jobs))


def _judged(extra: Mapping[str, str], jobs: Sequence[str]) -> Iterator[Judged]:
    examiner = _examiner()
    reader = FieldReader(examiner.signatures, extra)
    for job in jobs:
        fields: dict[str, str] = {}
        try:
            verdict = _verdict(job, examiner, reader, fields)
        except Exception as error:  # one job's trouble must not cost the others' verdicts
            why = str(error) if isinstance(error, InputError) else f"cannot read it: {type(error).__name__}: {error}"
            verdict = _inconclusive(why)
        reader.read_users(job.rpartition("/")[2], fields)
        yield Judged(job, verdict, fields)


def _verdict(job: str, examiner: Examiner, reader: FieldReader, fields: dict[str, str]) -> Verdict:
    # A Path costs a tenth of a small job's time.
    if not os.path.isfile(job) and not Path(job).is_dir():  # noqa: PTH113
        raise InputError(f"{job} is not a file or a folder")  # a pipe would wait for ever
    with Scratch() as scratch:
        inputs = examiner.gather([job], scratch)
        verdict = examiner.verdict(inputs, lambda block: reader.read(block, fields))
        for export in (source for source in inputs.sources if source.file_lines):  # for its records' other fields
            with export.open_as_saved() as stream:
                for block in blocks(stream):
                    reader.read(block, fields)
        if inputs.runs:
            _read_saved_fields(inputs.runs, reader, fields)
        return verdict


def _read_saved_fields(folders: Sequence[Path], reader: FieldReader, fields: dict[str, str]) -> None:
    from firstfault.recorded.attempts import open_all, run_folders
    from firstfault.runfolder.transcript import output_files

    try:
        runs = open_all([run for folder in folders for run in run_folders(folder)], [])
    except InputError:  # which the verdict tells of
        return
    if len({run.host for run in runs}) == 1 and "host" not in reader.users_names:
        fields["host"] = runs[0].host
    for log in (log for run in runs for log in output_files(run.path)):
        with log.open("rb") as stream:
            for block in blocks(stream):
                reader.read(block, fields)
