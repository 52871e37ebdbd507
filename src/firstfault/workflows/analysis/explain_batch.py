"""`explain --each`: explain every entry of a folder as its own job, and summarise them."""

import os
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path

from firstfault.judge.batch import summed_up
from firstfault.logs.blocks import Block, blocks
from firstfault.logs.bundles import Allowance
from firstfault.logs.fields import FieldReader
from firstfault.logs.inputs import Inputs, natural, refusal
from firstfault.logs.project import checked
from firstfault.logs.scratch import Scratch
from firstfault.logs.shared_fields import HEAD_BYTES, SharedFields, labelled_values, shared_labels
from firstfault.logs.source import Source, read_head
from firstfault.model.batch import Batch, Judged
from firstfault.model.cause import Outcome
from firstfault.model.errors import InputError
from firstfault.model.fault import Note
from firstfault.model.label import Label
from firstfault.model.verdict import Verdict
from firstfault.report.masking import without_secrets
from firstfault.report.progress import terminal_progress
from firstfault.workflows.analysis.inputs import Examiner, with_names

BUILT_IN_FIELDS = ("host", "device", "driver", "version")
_WORTH_A_PROCESS = 500  # jobs
_MOST_PROCESSES = 8
_JOBS_AT_A_TIME = 125
_FEWEST_FOR_A_PATTERN, _JOBS_SAMPLED = 8, 150
_LOGS_READ = 4  # of one job, for the values that logs share

_Read = tuple[Judged, dict[str, str]]  # with its candidate fields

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
    candidates: list[dict[str, str]] = []
    with Scratch() as scratch:
        unpacked: dict[str, str] = {}
        damage: dict[Path, str] = {}
        jobs = [job for path in paths for job in _jobs_in(path, scratch, unpacked, damage)]
        if not jobs and not damage:
            raise InputError("no job to explain", fix="name a folder that holds a log, or a folder, for each job")
        for job, found in _with_candidates(jobs, extra, _shared_labels(jobs)):
            candidates.append(found)
            if tree:
                tree.annotated(job.verdict)
            for path in [path for path in damage if path.is_relative_to(job.job)]:
                _add_gap(job.verdict, damage.pop(path))
            judged.append(with_names(job, unpacked))
            progress.update(lambda: f"{len(judged):,} of {len(jobs):,} jobs")
        for path, gap in damage.items():  # a cut bundle stands for the jobs that it has lost
            judged.append(with_names(Judged(str(path), _inconclusive(gap), {}), unpacked))
            candidates.append({})
    progress.clear()
    if missing := next((name for name in extra if not any(name in job.fields for job in judged)), None):
        raise InputError(f"--field {missing}: '{extra[missing]}' is in no job's logs or name")
    names = list(dict.fromkeys([*BUILT_IN_FIELDS, *users]))
    numeric = [name for name in users if name not in BUILT_IN_FIELDS]
    batch = summed_up(judged, names, numeric=numeric, candidates=candidates)
    return batch, list(dict.fromkeys([*names, *batch.rates]))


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


def _shared_labels(jobs: Sequence[str]) -> list[bytes]:
    """Learn from a sample of the jobs which labelled values their logs share. Secrets are left out."""
    samples = []
    for job in (
        random.Random(0).sample(jobs, min(len(jobs), _JOBS_SAMPLED)) if len(jobs) >= _FEWEST_FOR_A_PATTERN else ()
    ):
        with suppress(Exception), Scratch() as scratch:  # its verdict will say what is wrong with it
            samples.append(labelled_values(b"\n".join(_heads(_gathered(job, _examiner(), scratch)).values())))
    labels = shared_labels(samples)
    shown = [
        next(label + b" " + each[label] for each in samples if label in each).decode(errors="replace")
        for label in labels
    ]
    return [label for label, text in zip(labels, shown, strict=True) if without_secrets(text) == text]


def _gathered(job: str, examiner: Examiner, scratch: Scratch) -> Inputs:
    # A Path costs a tenth of a small job's time.
    if not os.path.isfile(job) and not Path(job).is_dir():  # noqa: PTH113
        raise InputError(f"{job} is not a file or a folder")  # a pipe would wait for ever
    return examiner.gather([job], scratch)


def _heads(inputs: Inputs) -> dict[str, bytes]:
    """Return the start of each of a job's first few logs, by its name."""
    opening = {source.name: source.open for source in inputs.sources if source.is_log}
    if inputs.runs:
        from firstfault.runfolder.transcript import output_files

        opening |= {str(log): Source(name=str(log), path=log).open for run in inputs.runs for log in output_files(run)}
    heads = {}
    for name, opened in islice(opening.items(), _LOGS_READ):
        with opened() as stream:
            heads[name] = stream.read(HEAD_BYTES)
    return heads


def all_judged(jobs: Sequence[str], extra: Mapping[str, str]) -> Iterator[Judged]:
    return (job for job, _ in _with_candidates(jobs, extra, []))


def _with_candidates(jobs: Sequence[str], extra: Mapping[str, str], labels: list[bytes]) -> Iterator[_Read]:
    processes = min(os.cpu_count() or 1, _MOST_PROCESSES, len(jobs) // _WORTH_A_PROCESS)
    if processes < 2:
        yield from _judged(extra, labels, jobs)
        return
    from concurrent.futures import ProcessPoolExecutor

    shares = [jobs[start : start + _JOBS_AT_A_TIME] for start in range(0, len(jobs), _JOBS_AT_A_TIME)]
    pool = ProcessPoolExecutor(processes)
    try:
        for share in pool.map(partial(_all_at_once, extra, labels), shares):
            yield from share
    finally:
        pool.shutdown(cancel_futures=True)


def _all_at_once(extra: Mapping[str, str], labels: list[bytes], jobs: Sequence[str]) -> list[_Read]:
    return list(_judged(extra, labels, jobs))


def _judged(extra: Mapping[str, str], labels: list[bytes], jobs: Sequence[str]) -> Iterator[_Read]:
    examiner = _examiner()
    reader, shared = FieldReader(examiner.signatures, extra), SharedFields(labels)
    for job in jobs:
        fields: dict[str, str] = {}
        candidates: dict[str, str] = {}
        try:
            with Scratch() as scratch:
                inputs = _gathered(job, examiner, scratch)
                verdict = _verdict(inputs, examiner, reader, fields)
                for name, head in _heads(inputs).items() if labels else ():
                    shared.read(_before_the_trouble(head, name, verdict), candidates)
        except Exception as error:  # one job's trouble must not cost the others' verdicts
            why = str(error) if isinstance(error, InputError) else f"cannot read it: {type(error).__name__}: {error}"
            verdict = _inconclusive(why)
        reader.read_users(job.rpartition("/")[2], fields)
        yield Judged(job, verdict, fields), candidates


def _before_the_trouble(head: bytes, name: str, verdict: Verdict) -> bytes:
    """What a job prints from its fault on, such as its status or its run time, is an effect and no cause."""
    capped = (note.log for note in verdict.warnings if note.label == Label.CAPPED)
    log = verdict.fault.log if verdict.fault else next(capped, None)
    if log and log.line and Path(log.file or name).name == Path(name).name:
        return b"\n".join(head.split(b"\n", log.line)[: log.line - 1])
    return head


def _verdict(inputs: Inputs, examiner: Examiner, reader: FieldReader, fields: dict[str, str]) -> Verdict:
    results: list[bytes] = []

    def see(block: Block) -> None:
        reader.read(block, fields)
        if block.offset == 0 and block.is_last and b"<workunit_header>" in block.data[:400]:
            results.append(block.data)

    verdict = examiner.verdict(inputs, see)
    for export in (source for source in inputs.sources if source.file_lines):  # for its records' other fields
        with export.open_as_saved() as stream:
            for block in blocks(stream):
                reader.read(block, fields)
    if inputs.runs:
        _read_saved_fields(inputs.runs, reader, fields)
    if results and not any(note.label == Label.CAPPED for note in verdict.warnings):
        verdict.warnings += _capped_results(results)
    return verdict


def _capped_results(results: Sequence[bytes]) -> Iterator[Note]:
    from firstfault.comparison.entries import Text
    from firstfault.comparison.records.seti import read_seti

    for data in results:
        with suppress(InputError):
            if (result := read_seti(Text("the result", data))).overflowed:
                yield Note(f"the result stopped at its limit, with {result.reported} signals", Label.CAPPED)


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
