"""Count the trials by setting and by value, with their times and the reference's."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from statistics import median

from firstfault.experiments.parameters import Span
from firstfault.experiments.strategy import Strategy
from firstfault.experiments.trial import Trial, tally
from firstfault.model.fault import Note
from firstfault.model.label import Label
from firstfault.model.trigger import Cell, Trigger
from firstfault.model.verdict import Verdict

_MOST_ROWS = 12  # on the screen; the JSON has them all

Labelled = tuple[dict[str, str], Trial]


def fill(strategy: Strategy, kind: int | None, trigger: Trigger, verdict: Verdict) -> None:
    worker_axis = strategy.matrix.worker_axis if strategy.matrix else None
    labelled = [
        (trial.plan.values | ({worker_axis: trial.worker} if worker_axis and trial.worker else {}), trial)
        for trial in strategy.trials
        if trial.plan.order is None
    ]
    axes = dict(strategy.matrix.axes) if strategy.matrix else {}
    for parameter in strategy.design.parameters:
        tried = (
            sorted({values[parameter.name] for values, _ in labelled}, key=Decimal)
            if isinstance(parameter, Span)
            else None
        )
        axes[parameter.name] = tried or parameter.values
    ranks = {name: {value: rank for rank, value in enumerate(values)} for name, values in axes.items()}

    def cells(names: Sequence[str]) -> list[Cell]:
        found = _cells(labelled, names, kind)
        return sorted(found, key=lambda cell: [ranks[name].get(cell.values[name], 0) for name in names])

    trigger.cells = cells(list(axes))
    trigger.by_parameter = {name: cells([name]) for name in axes}
    if strategy.matrix:
        settings = [_cell(setting.values, setting.trials, kind) for setting in strategy.matrix.settings]
        verdict.evidence.append(Note("failures in each setting", Label.MATRIX, lines=list(_table(settings))))
    elif len(trigger.cells) == 1 and trigger.cells[0].reference_seconds:
        verdict.evidence.append(Note(_times(trigger.cells[0]), "time"))


def _cells(labelled: Iterable[Labelled], names: Sequence[str], kind: int | None) -> Iterator[Cell]:
    groups: dict[tuple[str, ...], list[Trial]] = {}
    for values, trial in labelled:
        if all(name in values for name in names):
            groups.setdefault(tuple(values[name] for name in names), []).append(trial)
    for key, trials in groups.items():
        yield _cell(dict(zip(names, key, strict=True)), trials, kind)


def _cell(values: dict[str, str], trials: Sequence[Trial], kind: int | None) -> Cell:
    own, failed = tally(trials, kind), tally(trials, None).failures
    cell = Cell(
        values=values,
        trials=own.trials,
        failures=own.failures,
        other_failures=failed - own.failures,
        inconclusive=len(trials) - own.trials,
        interval=own.interval(),
    )
    if passes := [trial.seconds for trial in trials if trial.passed]:
        cell.seconds = median(passes)
    if references := [trial.reference_seconds for trial in trials if trial.reference_seconds]:
        cell.reference_seconds = median(references)
    if cell.seconds and cell.reference_seconds and not failed:
        cell.speed_up = cell.reference_seconds / cell.seconds
    return cell


def _times(cell: Cell) -> str:
    if not cell.reference_seconds:
        return ""
    own = f"{cell.seconds:.3g} s" if cell.seconds else "no right answer"
    if cell.speed_up:
        return f"{own} against the reference's {cell.reference_seconds:.3g} s: {cell.speed_up:.2f}× its speed"
    when = " when right" if cell.seconds else ""
    return f"{own}{when} against the reference's {cell.reference_seconds:.3g} s; no speed-up counts, since it fails"


def _table(cells: Sequence[Cell]) -> Iterator[str]:
    shown = cells if len(cells) <= _MOST_ROWS else sorted(cells, key=lambda cell: -cell.failures)[:_MOST_ROWS]
    rows = [[*(f"{name}={value}" for name, value in cell.values.items()), _count(cell), _times(cell)] for cell in shown]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip()
    if len(cells) > len(shown):
        yield f"and {len(cells) - len(shown):,} more, which --json lists"


def _count(cell: Cell) -> str:
    others = f", {cell.other_failures:,} in another way" if cell.other_failures else ""
    unknown = f", {cell.inconclusive:,} with no answer" if cell.inconclusive else ""
    return f"{cell.failures:,} of {cell.trials:,}{others}{unknown}"
