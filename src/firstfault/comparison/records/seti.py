"""Compare SETI@home result.sah files by rescmp's rule, and check the fields that rescmp ignores."""

import math
import re
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from firstfault.comparison.entries import Text
from firstfault.comparison.finding import Finding
from firstfault.comparison.records.matching import Record, Rule
from firstfault.comparison.records.tally import SIDES, RecordType, overrule, tally
from firstfault.comparison.text.numerals import number_or_nan
from firstfault.model.cause import Certainty, Outcome
from firstfault.model.errors import InputError
from firstfault.model.fault import Note
from firstfault.model.label import Label
from firstfault.text_files import open_decompressed, open_text

_ONE_PERCENT = Rule(relative=0.01)
_EVERY_TYPE = {
    "freq": Rule(absolute=0.01, locates=True),
    "chirp_rate": Rule(absolute=0.01, locates=True),
    "fft_len": Rule(locates=True),
    "time": Rule(absolute=1 / 86400, locates=True),
    "ra": Rule(absolute=0.00066),
    "decl": Rule(absolute=0.01),
}
_BY_TYPE = {
    "spike": {},
    "autocorr": {"delay": _ONE_PERCENT},
    "gaussian": dict.fromkeys(("peak_power", "mean_power", "sigma", "chisqr"), _ONE_PERCENT),
    "pulse": {**dict.fromkeys(("mean_power", "snr", "thresh"), _ONE_PERCENT), "period": Rule(absolute=0.01)},
    "triplet": {"period": _ONE_PERCENT},
}
# rescmp lets these pass. The chirp rate's limit moves the detection frequency by about 1 Hz over a work unit.
_UNSEEN = {"peak_power": _ONE_PERCENT, "mean_power": _ONE_PERCENT, "detection_freq": Rule(absolute=2)}
_TYPES = (*_BY_TYPE, *(f"best_{name}" for name in _BY_TYPE))
_USUAL_LIMIT = 30

# It looks like XML, but its attributes have no quotes.
_TAG = re.compile(r"<(/?\w+)>([^<]*)")


@dataclass
class SetiResult:
    signals: dict[str, list[Record]] = field(default_factory=lambda: {name: [] for name in _TYPES})
    work_unit: str | None = None
    limit: float = _USUAL_LIMIT
    ended: bool = False
    non_finite: list[str] = field(default_factory=list)

    @property
    def reported(self) -> int:
        return sum(len(self.signals[name]) for name in _BY_TYPE)

    @property
    def overflowed(self) -> bool:
        """The search stops at the limit, before it writes its best signals."""
        return 0 < self.limit <= self.reported == sum(map(len, self.signals.values()))


def is_seti(text: Text) -> bool:
    return text.suffix == ".sah" or any("<workunit_header>" in line for line in islice(text.lines(), 5))


def work_unit_of(path: Path) -> str | None:
    """The name in the header, if this is a result of SETI@home's."""
    try:
        with open_text(open_decompressed(path)) as file:
            head = file.read(1600)
    except (OSError, UnicodeError):
        return None
    return found[1].strip() if (found := re.search(r"<workunit_header>\s*<name>([^<]+)", head)) else None


def read_seti(text: Text) -> SetiResult:
    result, kind = SetiResult(), None
    signal: dict[str, float] = {}
    for number, line in enumerate(text.lines(), 1):
        for tag, value in _TAG.findall(line):
            if tag in _TYPES:
                kind, signal = tag, {}
            elif tag[0] == "/" and tag[1:] in _TYPES:
                if tag[1:] != kind:
                    raise InputError(f"{text.name}: line {number:,} closes a {tag[1:]} that was not opened")
                result.signals[kind].append(_as_rescmp_reads(kind, signal, result))
                kind = None
            elif kind and tag[0] != "/":
                signal[tag] = number_or_nan(value)
            else:
                _note_header(result, tag, value)
    return result


def _note_header(result: SetiResult, tag: str, value: str) -> None:
    if tag == "name" and result.work_unit is None:
        result.work_unit = value.strip()
    elif tag == "max_signals":
        result.limit = number_or_nan(value)
    result.ended |= tag == "/result"


def _as_rescmp_reads(kind: str, signal: dict[str, float], result: SetiResult) -> Record:
    """A field that is missing or not finite counts as 0."""
    values = {name: signal.get(name, 0.0) for name in {**_rules(kind), **_UNSEEN}}
    result.non_finite += [f"{kind}'s {name}" for name, value in values.items() if not math.isfinite(value)]
    finite = {name: value if math.isfinite(value) else 0.0 for name, value in values.items()}
    return {**finite, "fft_len": int(finite["fft_len"])}


def _rules(kind: str) -> dict[str, Rule]:
    return {**_EVERY_TYPE, **_BY_TYPE[kind.removeprefix("best_")]}


def compare_seti(expected: Text, actual: Text) -> Finding:
    results = read_seti(expected), read_seti(actual)
    kinds = [RecordType(name, (results[0].signals[name], results[1].signals[name]), _rules(name)) for name in _TYPES]
    kinds = [kind for kind in kinds if any(kind.sides)]
    finding = tally(kinds, "signal")
    problems = [
        f"{side} has a {result.non_finite[0]} that is not finite"
        for side, result in zip(SIDES, results, strict=True)
        if result.non_finite
    ]
    overrule(finding, problems + [problem for kind in kinds for problem in (*_unseen(kind), *kind.duplicates())])
    _note_overflow(finding, results)
    doubts = [
        f"{side} has no </result>, so it was cut short"
        for side, result in zip(SIDES, results, strict=True)
        if not result.ended
    ]
    if None not in (names := [result.work_unit for result in results]) and names[0] != names[1]:
        finding.warnings.append(Note(f"these are results of different work units: {names[0]} and {names[1]}"))
    if not kinds:
        doubts.insert(0, "neither holds a signal")
    if doubts and not finding.differs:
        finding.outcome, finding.summary = Outcome.INCONCLUSIVE, f"strongly similar, but {doubts.pop(0)}"
    finding.warnings += map(Note, doubts)
    finding.evidence.append(Note("those of SETI@home's rescmp, which decides the similarity", Label.TOLERANCE))
    return finding


def _unseen(kind: RecordType) -> list[str]:
    """Find the signals that rescmp matches only because it ignores one of their fields."""
    problems: list[str] = []
    strictest = RecordType(kind.name, kind.sides, {**kind.rules, **_UNSEEN})
    if strictest.counts().good == kind.counts().good:
        return problems
    for name, rule in _UNSEEN.items():
        strict = RecordType(kind.name, kind.sides, {**kind.rules, name: rule})
        for side in (0, 1):
            misses = [miss for miss in strict.near_misses[side] or () if kind.matching.matched[side][miss.index]]
            if misses:
                pair = (misses[0].index, misses[0].other)[:: -1 if side else 1]
                ours, theirs = kind.sides[0][pair[0]][name], kind.sides[1][pair[1]][name]
                others = f" ({len(misses)} such)" if len(misses) > 1 else ""
                problems.append(f"{kind.name} {pair[0]} has {name} {theirs}, not {ours}, which rescmp ignores{others}")
                break
    return problems


def _note_overflow(finding: Finding, results: tuple[SetiResult, SetiResult]) -> None:
    full = [side for side, result in zip(SIDES, results, strict=True) if result.overflowed]
    finding.comparison.overflowed = bool(full)
    for side, result in zip(SIDES, results, strict=True):
        if result.overflowed:
            text = f"{side} stopped early: {result.reported} signals, a limit of {result.limit:g}, and no best_ ones"
            (finding.evidence if len(full) == 1 else finding.warnings).append(
                Note(text, "overflow", Certainty.INFERRED)
            )
    if len(full) == 1:
        finding.outcome = Outcome.FAULT
        finding.summary += f"; {full[0]} overflowed its signal limit"
