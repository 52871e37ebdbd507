"""Suggest the next command, with its cost: `diagnose` if the fault comes soon, or else a targeted `run`."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress

from firstfault.model.cause import IN_A_KERNEL, Action, Cause
from firstfault.model.fault import Fault, Step
from firstfault.model.verdict import Verdict
from firstfault.model.wording import bare_kernel_name, duration
from firstfault.recorded.races.signs import sign_of_overlap
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.recording import Api, Recording, recordings
from firstfault.runfolder.tables import DamagedRecording

_FAILED_CHECK = re.compile(r"(?i)assert|exited with|mismatch|differ|wrong|incorrect|not (equal|close)")
_FEWEST_FOR_A_SHARE = 20  # launches
RERUNS = 3  # to locate a launch, to capture it, and to see whether it always fails
_SOON_SECONDS = 600 / RERUNS  # of diagnose's default budget


def advise(verdict: Verdict, run: SavedRun) -> Verdict:
    fault = verdict.fault
    if fault and _is_failed_check(fault) and not run.settings.races and (sign := sign_of_overlap(run.path)):
        text = f"The program used {sign}. If its results are wrong, look for a missing wait:"
        verdict.next_steps.append(Step(text, _command(run, "--races"), Action.RACES))
    if not fault or fault.cause not in IN_A_KERNEL or verdict.reproducer or fault.index:
        return verdict
    seconds = seconds_to_fault(fault, run)
    on_many_hosts = run.member and run.member.has_peers
    if seconds <= _SOON_SECONDS and not on_many_hosts:
        text = f"Capture the launch and replay it alone. Each rerun takes {duration(seconds)} to reach it:"
        verdict.next_steps.append(diagnose_step(text, run))
    else:
        verdict.next_steps += arming_steps(fault, run)
    return verdict


def _is_failed_check(fault: Fault) -> bool:
    """Return whether the program found its own result wrong, or ended with a status and no other reason."""
    if fault.cause is Cause.HOST_EXCEPTION:
        return bool(_FAILED_CHECK.search(fault.summary))
    return fault.cause is Cause.WRONG_RESULT and not fault.operator


def diagnose_step(text: str, run: SavedRun) -> Step:
    return Step(text, shlex.join(["firstfault", "diagnose", "--from", str(run.path)]), Action.DIAGNOSE)


def seconds_to_fault(fault: Fault | None, run: SavedRun) -> float:
    """A server outlives its worker, so the worker's last launch is a better guide than the run's end."""
    with suppress(DamagedRecording):
        own = _recordings_of(fault, run) if fault and fault.kernel else []
        if times := [each.launches[-1].time for each in own if each.launches]:
            return max(max(times) / 1e9 - run.started, 0)
    return (run.ended or run.last_saved or run.started) - run.started


def arming_steps(fault: Fault, run: SavedRun) -> list[Step]:
    """For a fault that is too far in, or on too many hosts, to rerun at will."""
    if not (kernel := bare_kernel_name(fault.kernel)):
        return []
    on_many_hosts = run.member and run.member.has_peers
    where = "In the launcher's line for the next real run" if on_many_hosts else "In the next real run"
    share = _share_of_launches(kernel, fault, run)
    steps = []
    if run.settings.capture != kernel:
        cost = f"Its buffers are copied before each of its launches{share}; other kernels run as they did"
        text = f"{where}, capture {kernel}, to replay the failing launch alone. {cost}:"
        steps.append(Step(text, _command(run, "--capture", kernel), Action.CAPTURE))
    if fault.cause is Cause.ILLEGAL_ADDRESS and not run.settings.guard:
        cost = f"Buffers are padded, and a small check follows each of its launches{'' if steps else share}"
        text = f"{'Or' if steps else where + ','} guard its buffers, to catch its first overrun. {cost}:"
        steps.append(Step(text, _command(run, "--guard-only", kernel), Action.GUARD))
    return steps


def unseen_kernels(runs: Sequence[SavedRun]) -> list[str]:
    """A mistyped name would otherwise pass for a clean run."""
    asked = {"--guard-only": runs[0].settings.guard_only, "--capture": runs[0].settings.capture}
    if not any(asked.values()):
        return []
    symbols = {symbol for run in runs for symbol in _symbols(run)}
    return [
        f"{flag} did nothing: no kernel named {kernel} was launched"
        for flag, kernel in asked.items()
        if kernel and not any(_names(kernel, symbol) for symbol in symbols)
    ]


def _command(run: SavedRun, *options: str) -> str:
    settings = run.settings
    words = ["firstfault", "run", *(["--out", run.job_folder] if run.job_folder else []), *options]
    words += [] if settings.hang_after is None else ["--hang-after", f"{settings.hang_after:g}"]
    words += ["--guard"] if settings.guard and not settings.guard_only else []
    words += [] if settings.dump else ["--no-dump"]
    return shlex.join([*words, "--", *run.command])


def _share_of_launches(kernel: str, fault: Fault, run: SavedRun) -> str:
    with suppress(DamagedRecording):
        for recording in _recordings_of(fault, run):
            launches = recording.launches
            numbers = {number for number, row in recording.kernels.items() if _names(kernel, row.name or "")}
            if (own := sum(launch.kernel in numbers for launch in launches)) and len(launches) >= _FEWEST_FOR_A_SHARE:
                span = duration((launches[-1].time - launches[0].time) / 1e9)
                return f" ({own:,} of the last {len(launches):,}, made in {span})"
    return ""


def _recordings_of(fault: Fault, run: SavedRun) -> list[Recording]:
    return [recording for api in Api for recording in recordings(run.path, api, fault.pid)]


def _symbols(run: SavedRun) -> Iterator[str]:
    for recording in (recording for api in Api for recording in recordings(run.path, api)):
        with suppress(DamagedRecording):
            yield from (row.name for row in recording.kernels.values() if row.name)


def _names(kernel: str, symbol: str) -> bool:
    return kernel == symbol or (symbol.startswith("_Z") and f"{len(kernel)}{kernel}" in symbol)
