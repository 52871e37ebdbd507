"""Merge the runs of one attempt, one for each host or task, into one verdict."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from firstfault.judge import judge
from firstfault.judge.fold import likeness
from firstfault.model.cause import ABOUT_PEERS, Cause, Certainty, Outcome
from firstfault.model.event import Event, Findings, Role, Witness
from firstfault.model.fault import Fault, Note
from firstfault.model.tag import Tag
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted, duration, first_few, rank_list
from firstfault.platforms import registry
from firstfault.platforms.api import Platform
from firstfault.recorded.attempts import Attempt
from firstfault.recorded.clocks import Clocks
from firstfault.runfolder.folder import HEARTBEAT_SECONDS, SavedRun
from firstfault.runfolder.process_tree import Tree
from firstfault.workflows.analysis.next_steps import advise, unseen_kernels
from firstfault.workflows.analysis.run import add_hang, findings_of, outputs_of, status_of

_listed = partial(first_few, most=6)
_NUMBERS = re.compile(r"\d[\d,.:-]*")
_COUNT = re.compile(r"([\d,]+) (.+)")
_WORTH_TELLING_SECONDS = 1.0


def judge_attempt(attempt: Attempt, gaps: Sequence[str], more: Findings | None = None) -> Verdict:
    runs, clocks = attempt.runs, Clocks(attempt.runs)
    parts = [_on_one_clock(run, output, clocks) for run, output in zip(runs, outputs_of(runs), strict=True)]
    findings = _merged(runs, parts)

    def read_hosts(platform: Platform) -> None:
        if platform.read_hosts:
            findings.extend(platform.read_hosts()(runs))

    registry.each(read_hosts, findings.gaps, "the hosts' {} recordings could not be compared")
    if more:  # a scheduler's log repeats the output, errors that the job got over included
        outlived = {event.fault.summary for event in findings.events if event.outlived}
        for event in more.events:
            event.outlived |= event.fault.summary in outlived
        findings.extend(more)
    add_hang(runs, findings)
    missing = _missing(attempt)
    findings.gaps[:0] = [*gaps, *missing, *unseen_kernels(runs)]
    failed = sorted((run for run in runs if status_of(run)), key=lambda run: clocks.common(run, run.ended or 0))
    _discount_clearing_up(findings, failed, clocks)

    # A status of 0 speaks for the runs alone, and not for what else the other evidence covers.
    unknown = more or any(run.exit_status is None for run in runs)
    verdict = judge(findings, status_of(failed[0]) if failed else None if unknown else 0)
    if verdict.fault:
        _add_evidence(verdict, verdict.fault, findings.events, attempt, clocks)
        verdict.evidence += [Note(text, "missing") for text in missing]
        verdict.not_checked = [text for text in verdict.not_checked if text not in missing]
        advise(verdict, next((run for run in runs if _happened_in(verdict.fault, run)), runs[0]))
    elif verdict.outcome is Outcome.INCONCLUSIVE and failed:
        verdict.evidence.insert(0, Note(f"{_named(failed[0])}, with status {failed[0].exit_status}", "ended first"))
    elif verdict.outcome is Outcome.CLEAN:
        verdict.summary += f", on {counted(len({run.host for run in runs}), 'host')}"
    return verdict


def _on_one_clock(run: SavedRun, output: Findings, clocks: Clocks) -> Findings:
    tree = Tree(run.path)
    findings = findings_of(run, tree, output)
    ranks = {entry.rank for entry in tree.starts}
    rank = ranks.pop() if len(ranks) == 1 and len(tree.device_users) <= 1 else None
    for event in findings.events:
        if event.time is not None:
            event.time = clocks.common(run, event.time)
            event.time_error = max(event.time_error, clocks.of(run).error)
        if event.fault.cause not in ABOUT_PEERS:
            event.fault.host = run.host
            if event.fault.rank is None and event.witness is not Witness.SYSTEM_LOG:
                event.fault.rank = rank
        # What a task that succeeded got over is not why another failed.
        event.outlived |= run.exit_status == 0 and (event.role is not Role.FAULT or event.witness is Witness.JOB_LOG)
    return findings


def _merged(runs: Sequence[SavedRun], parts: Sequence[Findings]) -> Findings:
    merged = Findings()
    for part in parts:
        merged.extend(part)
    merged.events.sort(key=lambda event: (event.time is None, event.time))
    merged.rules = list(dict.fromkeys(merged.rules))
    merged.next_steps = list(dict.fromkeys(merged.next_steps))
    merged.checked = _summed(merged.checked)

    def by_host(texts: Callable[[Findings], Iterable[str]]) -> list[str]:
        return _by_host(runs, [texts(part) for part in parts])

    merged.gaps, merged.not_checked = by_host(lambda part: part.gaps), by_host(lambda part: part.not_checked)
    merged.warnings = [Note(text) for text in by_host(lambda part: (note.text for note in part.warnings))]
    return merged


def _by_host(runs: Sequence[SavedRun], texts: Sequence[Iterable[str]]) -> list[str]:
    """Each text once, with the hosts that it holds for, unless it holds for every run."""
    groups: dict[str, tuple[str, dict[int, str]]] = {}
    for number, (run, own) in enumerate(zip(runs, texts, strict=True)):
        for text in own:
            groups.setdefault(_NUMBERS.sub("", text), (text, {}))[1][number] = run.host
    return [
        text if len(hosts) == len(runs) else f"on {_listed(hosts.values())}: {text}" for text, hosts in groups.values()
    ]


def _summed(checked: Iterable[str]) -> list[str]:
    """`1 CUDA launch` and `2 CUDA launches` are `3 CUDA launches`."""
    totals: dict[str, tuple[int, str]] = {}
    for text in checked:
        count, noun = (int(found[1].replace(",", "")), found[2]) if (found := _COUNT.fullmatch(text)) else (0, text)
        total, longest = totals.get(key := re.sub(r"e?s\b", "", noun), (0, ""))
        totals[key] = total + count, max(longest, noun, key=len)
    return [f"{total:,} {noun}" if total else noun for total, noun in totals.values()]


def _missing(attempt: Attempt) -> list[str]:
    if hosts := attempt.missing_hosts:
        return [f"{_listed(hosts)} saved no folder"]
    if tasks := attempt.missing_tasks:
        return [f"{rank_list(tasks).replace('rank', 'task')} saved no folder"]
    return [f"{counted(attempt.missing_count, 'task')} saved no folder"] if attempt.missing_count > 0 else []


def _discount_clearing_up(findings: Findings, failed: Sequence[SavedRun], clocks: Clocks) -> None:
    """When one task fails, a launcher kills the rest. That is a consequence, whatever is known of the cause."""
    first = next((run for run in failed if not run.signals), None)
    if first and first.ended:
        ended = clocks.common(first, first.ended)
        kills = {
            id(event): event
            for event in findings.events
            if Tag.FROM_OUTSIDE in event.tags and (event.time or 0) >= ended - event.time_error
        }
        findings.events = [event for event in findings.events if id(event) not in kills]
        if kills:
            findings.failures.append(Note(f"{counted(len(kills), 'other task')} ended by a signal from outside"))


def _add_evidence(verdict: Verdict, fault: Fault, events: Sequence[Event], attempt: Attempt, clocks: Clocks) -> None:
    first = next((event for event in events if replace(event.fault, rank=fault.rank) == fault), None)
    if first and first.time is not None:
        if rivals := _rivals(first, events):
            text = f"the clocks cannot show that this came before the fault on {_listed(rivals)}"
            verdict.evidence.append(Note(text, "order", Certainty.INFERRED))
        if silent := [run.host for run in attempt.runs if _fell_silent_before(run, first.time, clocks)]:
            text = f"{_listed(silent)} stopped saving before this was reported, as a host does that has gone down"
            verdict.evidence.append(Note(text, "silent", Certainty.INFERRED))
    if clocks.spread > _WORTH_TELLING_SECONDS:
        text = f"the hosts' clocks were up to {duration(clocks.spread)} apart, and were set by {clocks.source}"
        verdict.evidence.append(Note(text, "clocks"))


def _rivals(first: Event, events: Iterable[Event]) -> list[str]:
    """The other hosts that had a fault of their own, as strong, too near in time to be placed after this one."""
    return [
        event.fault.host
        for event in events
        if event.fault.host
        and event.fault.host != first.fault.host
        and event.role in (Role.FAULT, first.role)
        and first.fault.cause not in (*ABOUT_PEERS, Cause.KILLED)
        and (event.witness >= first.witness or likeness(event) == likeness(first))
        and not event.outlived
        and (event.time or 0) - (first.time or 0) <= max(event.time_error, first.time_error)
    ]


def _fell_silent_before(run: SavedRun, time: float, clocks: Clocks) -> bool:
    return run.ended is None and clocks.common(run, run.last_saved or run.started) + 2 * HEARTBEAT_SECONDS < time


def _happened_in(fault: Fault, run: SavedRun) -> bool:
    return run.host == fault.host and (fault.pid is None or fault.pid in Tree(run.path).pids)


def _named(run: SavedRun) -> str:
    return f"task {run.member.task} on {run.host}" if run.member and run.member.task is not None else run.host
