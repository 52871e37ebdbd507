"""Count matched, mismatched and unmatched records (Good, Bad, Ugly), and show the first that differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from firstfault.comparison.finding import Finding
from firstfault.comparison.records.matching import Matching, NearMiss, Record, Rule, similarity
from firstfault.model.cause import Outcome
from firstfault.model.comparison import Comparison, RecordCounts, Similarity
from firstfault.model.fault import Note
from firstfault.model.wording import counted

SIDES = ("expected", "actual")
SIMILARITY = {
    Similarity.STRONG: "strongly similar",
    Similarity.WEAK: "weakly similar",
    Similarity.DIFFERENT: "different",
}
_MOST_EXAMPLES = 4
_WIDTH_SHOWN = 100


@dataclass(frozen=True)
class RecordType:
    """Both sides' records of one type."""

    name: str
    sides: tuple[Sequence[Record], Sequence[Record]]
    rules: Mapping[str, Rule]

    @cached_property
    def matching(self) -> Matching:
        return Matching(self.sides, self.rules)

    @cached_property
    def near_misses(self) -> tuple[list[NearMiss] | None, ...]:
        return tuple(self.matching.near_misses(side) for side in (0, 1))

    def counts(self) -> RecordCounts:
        good = [int(matched.sum()) for matched in self.matching.matched]
        bad = [len(misses or ()) for misses in self.near_misses]
        ugly = [len(self.sides[side]) - good[side] - bad[side] for side in (0, 1)]
        return RecordCounts(type=self.name, good=(good[0], good[1]), bad=(bad[0], bad[1]), ugly=(ugly[0], ugly[1]))

    def examples(self) -> list[str]:
        lines = []
        for miss in (self.near_misses[0] or [])[:_MOST_EXAMPLES]:
            ours, theirs = self.sides[0][miss.index], self.sides[1][miss.other]
            fields = (
                f"{name} is {theirs.get(name)}, not {ours.get(name)} ({self.rules[name]})" for name in miss.fields
            )
            lines.append(f"{self.name} {miss.index}: " + "; ".join(fields))
        shown = [name for name, rule in self.rules.items() if rule.locates] or list(self.rules)
        for side, misses in enumerate(self.near_misses):
            alone = np.setdiff1d(np.flatnonzero(~self.matching.matched[side]), [miss.index for miss in misses or ()])
            for index in map(int, alone[: _MOST_EXAMPLES // 2]):
                fields = (f"{name}={self.sides[side][index].get(name)}" for name in shown)
                lines.append(f"{self.name} {index}, only in {SIDES[side]}: " + " ".join(fields))
        return [line if len(line) <= _WIDTH_SHOWN else line[:_WIDTH_SHOWN] + "..." for line in lines]

    def duplicates(self) -> list[str]:
        return [
            f"{SIDES[side]} has {counted(count, f'duplicate {self.name}')}"
            for side, count in enumerate(self.matching.surplus)
            if count
        ]


def tally(kinds: Sequence[RecordType], noun: str) -> Finding:
    rows = [kind.counts() for kind in kinds]
    matched = sum(row.good[0] for row in rows), sum(row.good[1] for row in rows)
    totals = sum(len(kind.sides[0]) for kind in kinds), sum(len(kind.sides[1]) for kind in kinds)
    verdict = similarity(matched, totals)
    comparison = Comparison(count=sum(totals) - sum(matched), total=sum(totals), similarity=verdict, matched=matched)
    comparison.records, comparison.overflowed = rows, False
    if verdict is Similarity.STRONG:
        finding = Finding(
            Outcome.CLEAN, f"strongly similar: every {noun} is matched, {totals[0]:,} and {totals[1]:,}", comparison
        )
    else:
        counts = f"{matched[0]:,} of {totals[0]:,} expected and {matched[1]:,} of {totals[1]:,} actual"
        finding = Finding(Outcome.FAULT, f"{SIMILARITY[verdict]}: {counts} {noun}s are matched", comparison)
    if rows:
        legend = "Good: matched. Bad: a counterpart is out of tolerance. Ugly: there is none."
        finding.evidence.append(Note(legend, f"{noun}s", lines=_table(rows)))
    if examples := [line for kind in kinds for line in kind.examples()]:
        finding.evidence.append(
            Note("the first few, numbered from 0", "unmatched", lines=examples[: 2 * _MOST_EXAMPLES])
        )
    if any(misses is None for kind in kinds for misses in kind.near_misses):
        finding.not_checked.append("near misses, as too many records are unmatched: all count as Ugly")
    return finding


def overrule(finding: Finding, problems: Sequence[str]) -> None:
    """Add a difference that the similarity ignores, which is a fault even if that is strong."""
    if problems and not finding.differs:
        finding.outcome, finding.summary = Outcome.FAULT, f"strongly similar, but {problems[0]}"
    finding.evidence += [Note(problem, "" if at else "also") for at, problem in enumerate(problems)]


def _table(rows: Sequence[RecordCounts]) -> list[str]:
    cells = [[(row.good[side], row.bad[side], row.ugly[side]) for side in (0, 1)] for row in rows]
    named = [(row.type, counts) for row, counts in zip(rows, cells, strict=True)]
    if len(rows) > 1:
        named.append(("all", np.sum(cells, axis=0).tolist()))
    width = max(len(name) for name, _ in named)

    def line(name: str, halves: Sequence[Sequence[object]]) -> str:
        return f"{name:<{width}}" + "  ".join("".join(f"{cell:>7}" for cell in half) for half in halves)

    heading = f"{'':<{width}}{'expected in actual':>21}  {'actual in expected':>21}"
    return [heading, line("", [("Good", "Bad", "Ugly")] * 2), *(line(name, counts) for name, counts in named)]
