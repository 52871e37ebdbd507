"""Pair two results' entries by name and compare them, for one run or several."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

from firstfault.comparison.dispatch import Options, compare_contents, emptiness
from firstfault.comparison.entries import Annotated, Content, Entries, Trace
from firstfault.comparison.finding import Finding
from firstfault.comparison.metadata import IGNORE_METADATA, add_difference, listed
from firstfault.comparison.readers.files import reading_of
from firstfault.model.cause import Outcome
from firstfault.model.comparison import Entry, How
from firstfault.model.errors import InputError
from firstfault.model.fault import Note
from firstfault.model.label import Label
from firstfault.model.wording import first_few

_MOST_LISTED = 8


def compare_entries(expected: Entries, actual: Entries, options: Options) -> Finding:
    finding = _compare_data(expected, actual, options)
    if options.entry is None:  # else the user has said what counts
        ours, theirs = (side if isinstance(side, Annotated) else Annotated({}) for side in (expected, actual))
        _compare_metadata(finding, ours.metadata, theirs.metadata, options)
        finding.not_checked += dict.fromkeys([*ours.skipped, *theirs.skipped])
    return finding


def _compare_metadata(finding: Finding, ours: dict[str, str], theirs: dict[str, str], options: Options) -> None:
    """Where one side has none, as when its format cannot hold any, there is nothing to compare the other's with."""
    names = [name for name in {**ours, **theirs} if ours.get(name) != theirs.get(name)]
    if names and ours and theirs and not options.ignore_metadata:
        lines = [
            f"{side:<10}{values.get(names[0], '(none)')[:96]}"
            for side, values in (("expected", ours), ("actual", theirs))
        ]
        others = f", as do {len(names) - 1:,} more" if len(names) > 1 else ""
        add_difference(finding, f"{names[0]} differs{others}", lines, IGNORE_METADATA)
    elif names:
        finding.not_checked.append(f"metadata: {listed(names)}")


def _compare_data(expected: Entries, actual: Entries, options: Options) -> Finding:
    traces = [side for side in (actual, expected) if isinstance(side, Trace)]
    if options.entry is not None:
        expected, actual = _chosen(expected, actual, options.entry)
    if traces and "" not in (*expected, *actual):
        return _shared_nodes(traces, expected, actual, options)
    if len(expected) == len(actual) == 1 and "" in (*expected, *actual):  # a lone array needs no name
        names = [next(iter(side)) for side in (expected, actual)]
        findings = dict(_compared(max(names), expected[names[0]], actual[names[1]], options))
    elif "" in (*expected, *actual) and expected and actual:
        return _one_against_many(expected, actual)
    else:
        findings = dict(_paired(expected, actual, options))
    if not findings:
        return Finding(Outcome.INCONCLUSIVE, "both results are empty, so nothing was compared")
    return findings[""] if list(findings) == [""] else _combined(findings)


def _chosen(expected: Entries, actual: Entries, pattern: str) -> tuple[Entries, Entries]:
    ours, theirs = (
        {name: load for name, load in side.items() if not name or name == pattern or fnmatchcase(name, pattern)}
        for side in (expected, actual)
    )
    if not any((*ours, *theirs)):
        names = ", ".join(list(filter(None, {**expected, **actual}))[:_MOST_LISTED])
        raise InputError(f"no entry is called {pattern}", fix=f"some are {names}" if names else "leave --entry out")
    return ours, theirs


def _one_against_many(expected: Entries, actual: Entries) -> Finding:
    lone, many = (expected, actual) if "" in expected else (actual, expected)
    if empty := emptiness(lone[""](), next(iter(many.values()))()):
        return empty
    raise InputError(
        f"one result is a single array and the other has {len(many):,} entries",
        fix=f"choose one with --entry: {', '.join(list(many)[:_MOST_LISTED])}",
    )


def _shared_nodes(traces: Sequence[Trace], expected: Entries, actual: Entries, options: Options) -> Finding:
    """In the order they ran, so that the first to differ is where the error began."""
    shared = [name for name in traces[0] if name in expected and name in actual]
    whole = Finding(Outcome.INCONCLUSIVE, "the two results have no node in common, so nothing was compared")
    if shared:
        whole = _combined(dict(_paired(expected, actual, options, shared)))
    if unreadable := [problem for trace in traces for problem in trace.unreadable]:
        whole = whole if whole.differs else Finding(Outcome.INCONCLUSIVE, unreadable[0])
        whole.not_checked += unreadable[:_MOST_LISTED]
    for side, ours, theirs in (("expected", expected, actual), ("actual", actual, expected)):
        if alone := [name for name in ours if name not in theirs]:
            whole.not_checked.append(f"what only the {side} result has: {first_few(alone, _MOST_LISTED)}")
    return whole


def _paired(
    expected: Entries, actual: Entries, options: Options, order: Sequence[str] = ()
) -> Iterator[tuple[str, Finding]]:
    """Only one finding keeps its details: the worst, or the first if the entries have an `order`."""
    shown: Finding | None = None
    names = order or sorted({**expected, **actual}, key=_natural)
    for name in names:
        if name not in expected or name not in actual:
            side = "actual" if name in expected else "expected"
            yield name, Finding(Outcome.FAULT, f"missing from the {side} result")
            continue
        try:
            for full_name, finding in _compared(name, expected[name], actual[name], options):
                other: Finding | None = finding
                if finding.wrong and (not shown or (not order and _severity(finding) > _severity(shown))):
                    other, shown = shown, finding
                if other and shown:
                    other.wrong, other.evidence, other.comparison.map = None, [], None
                yield full_name, finding
        except InputError as error:
            if len(names) == 1 or not options.skips_unreadable:
                raise
            yield name, Finding(Outcome.INCONCLUSIVE, str(error), not_checked=[str(error)])


def _severity(finding: Finding) -> tuple[float, float]:
    """Rank by the power of ten of the largest error relative to its values, then by that of the share that is wrong."""
    found, relative = finding.comparison, 1.0
    if worst := found.worst_absolute:
        with suppress(ValueError, ZeroDivisionError):
            relative = worst.error / max(abs(complex(worst.expected)), abs(complex(worst.actual)))
    relative = min(relative, 1.0) if relative > 0 else 1.0  # NaN too
    size = 1 if found.how in (How.NAN, How.OVERFLOW) else math.ceil(math.log10(relative))
    return size, math.ceil(math.log10((found.count or 1) / (found.total or 1)))


def _natural(name: str) -> list[tuple[int, str]]:
    """Return a natural sort key, so that layer 2 comes before layer 10."""
    return [(len(part) if at % 2 else 0, part) for at, part in enumerate(re.split(r"([0-9]+)", name))]


def _compared(
    name: str, expected: Callable[[], Content], actual: Callable[[], Content], options: Options
) -> Iterator[tuple[str, Finding]]:
    """One finding or, for arrays of structures, one for each field."""
    with reading_of(name or "a result"):
        ours, theirs = expected(), actual()
        if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray) and ours.dtype.names and theirs.dtype.names:
            fields: list[Entries] = [
                {f"{name}.{field}".lstrip("."): partial(side.__getitem__, field) for field in side.dtype.names or ()}
                for side in (ours, theirs)
            ]
            yield from _paired(fields[0], fields[1], options)
        else:
            yield name, compare_contents(ours, theirs, options)


def _combined(findings: dict[str, Finding]) -> Finding:
    differing = [name for name, finding in findings.items() if finding.differs]
    # Two arrays of the same empty shape do not differ; they only cannot carry a verdict by themselves.
    doubtful = [
        name
        for name, finding in findings.items()
        if finding.outcome is Outcome.INCONCLUSIVE and finding.comparison.shape is None
    ]
    if not doubtful and all(finding.outcome is Outcome.INCONCLUSIVE for finding in findings.values()):
        doubtful = list(findings)
    if differing or doubtful or len(findings) == 1:
        name = next((name for name in differing if findings[name].wrong), (differing or doubtful or list(findings))[0])
        whole = replace(findings[name], summary=f"{name}: {findings[name].summary}")
        whole.comparison.entry = name
        if len(differing) > 1:
            whole.summary = f"{len(differing):,} of {len(findings):,} entries differ; {whole.summary}"
        if len(findings) > 1:
            whole.evidence = [*whole.evidence, _overview(findings, [*differing, *doubtful], name)]
    else:
        whole = Finding(Outcome.CLEAN, f"all {len(findings):,} entries agree", evidence=_tolerances(findings))
        whole.comparison.count = 0
    whole.warnings = [
        Note(f"{name}: {note.text}", certainty=note.certainty)
        for name, finding in findings.items()
        for note in finding.warnings
    ]
    whole.not_checked = list(dict.fromkeys(gap for finding in findings.values() for gap in finding.not_checked))
    whole.comparison.entries = [_entry(name, finding) for name, finding in findings.items()]
    return whole


def _entry(name: str, finding: Finding) -> Entry:
    found = finding.comparison
    agrees = finding.outcome is Outcome.CLEAN
    return Entry(name=name, agrees=agrees, summary=finding.summary, count=found.count, where=found.where, how=found.how)


def _overview(findings: dict[str, Finding], troubled: Sequence[str], shown: str) -> Note:
    others = [name for name in troubled if name != shown]
    lines = [f"{name}: {findings[name].summary}" for name in others[:_MOST_LISTED]]
    if len(others) > _MOST_LISTED:
        lines.append(f"and {len(others) - _MOST_LISTED:,} more, which --json lists")
    text = f"{len(findings) - len(troubled):,} of {len(findings):,} agree" + ("; these also do not:" if others else "")
    return Note(text, "entries", lines=lines)


def _tolerances(findings: dict[str, Finding]) -> list[Note]:
    rules = {applied.rule for finding in findings.values() if (applied := finding.comparison.tolerance)}
    if "default" in rules:
        return [Note("the default for each entry's type and scale", Label.TOLERANCE)]
    given_first = sorted(findings.values(), key=lambda each: getattr(each.comparison.tolerance, "rule", "") != "given")
    return [note for finding in given_first for note in finding.evidence if note.label == Label.TOLERANCE][:1]
