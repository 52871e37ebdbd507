"""Report the threshold, settings or order that the searches found for the main failure."""

import math
from collections.abc import Iterator, Mapping

from firstfault.experiments.inference.edge import Edge
from firstfault.experiments.inference.rates import Tally
from firstfault.experiments.parameters import Span
from firstfault.experiments.searches.matrix import Matrix
from firstfault.experiments.searches.order import Dependence
from firstfault.experiments.searches.threshold import Crossing, ThresholdSearch
from firstfault.experiments.strategy import Strategy
from firstfault.experiments.trial import tally
from firstfault.experiments.wording import condition, listed, rate_in_words
from firstfault.model.cause import Certainty
from firstfault.model.fault import Note
from firstfault.model.label import Label
from firstfault.model.trigger import Threshold, Trigger
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted, first_few

_SMALLEST_ROUND_NUMBER = 16  # below it, most numbers are next to a power of two
_MOST_VALUES = 4


def describe(
    strategy: Strategy, kind: int | None, trigger: Trigger, verdict: Verdict, limits: Mapping[int, str]
) -> Tally:
    """Fill in the conditions and their evidence. Returns the trials in which all of the conditions held."""
    seen = tally((trial for trial in strategy.trials if trial.plan.order is None), kind)
    if kind is None:
        return seen
    notes: list[Note] = []
    if strategy.matrix:
        searched = strategy.threshold.span.name if strategy.threshold and strategy.threshold.crossings() else None
        seen = _matrix(strategy.matrix, kind, trigger, notes, searched) or seen
    if strategy.threshold:
        seen = _threshold(strategy.threshold, kind, trigger, notes, limits) or seen
        ranges = (each.name for each in strategy.design.parameters if isinstance(each, Span))
        if others := [name for name in ranges if name != strategy.threshold.span.name]:
            held = listed([f"{name}={strategy.plan.values[name]}" for name in others])
            notes.append(Note(f"the search was at {held}; of {listed(others)}, only the ends were tried", "ranges"))
    if dependence := strategy.dependence():
        seen = _order(strategy, dependence, trigger, notes) or seen
    spared = strategy.threshold and strategy.threshold.spared(kind)
    where = " where that holds" if trigger.only_when or trigger.threshold or trigger.after or spared else ""
    verdict.evidence += [*notes, Note(f"{rate_in_words(seen)}{where}", "rate")]
    return seen


def _matrix(matrix: Matrix, kind: int, trigger: Trigger, notes: list[Note], searched: str | None) -> Tally | None:
    """Of the range that was `searched`, the matrix tried only the two ends, and the threshold says more."""
    effect = next((effect for effect in matrix.effects() if effect.kind == kind), None)
    if effect is None:
        return None
    others = [
        name for name, values in matrix.axes.items() if name not in (searched, *effect.only_when) and len(values) > 1
    ]
    if only_when := {name: values for name, values in effect.only_when.items() if name != searched}:
        trigger.only_when = only_when
        elsewhere = rate_in_words(effect.tally(where_it_holds=False))
        notes.append(Note(f"{condition(only_when)}; elsewhere {elsewhere}", "only when", Certainty.INFERRED))
    if effect.is_patchy:
        notes.append(Note("some combinations fail far more than others; no list of values sums that up", "uneven"))
    elif others:
        notes.append(Note(f"it was not seen to depend on {listed(others, 'or')}", "no effect"))
    return effect.tally(where_it_holds=True)


def _threshold(
    search: ThresholdSearch, kind: int, trigger: Trigger, notes: list[Note], limits: Mapping[int, str]
) -> Tally | None:
    span, crossings = search.span, search.crossings()
    own = [crossing for crossing in crossings if crossing.kind == kind]
    if size := search.spared(kind):
        multiples = (trial for step, trials in search.by_step().items() if step % size == 0 for trial in trials)
        text = f"{span.name} is not a multiple of {size:,}; at multiples, {rate_in_words(tally(multiples, kind))}"
        notes.append(Note(text, "only when", Certainty.INFERRED))
    if not own:
        if size:
            notes.append(Note(f"none was found among the other values of {span.name}", Label.THRESHOLD))
            return Tally(*map(sum, zip(*search.tallies(kind).values(), strict=True)))
        if kind in search.scattered:
            notes.append(Note(f"there is none: {_scatter_in_words(span, search.tallies(kind))}", Label.THRESHOLD))
        elif search.ruled_out:
            ends = " and ".join(span.values)
            notes.append(Note(f"there is none: it fails throughout, for {span.name} between {ends}", Label.THRESHOLD))
        else:
            notes.append(Note(f"the trials so far do not show one in {span.name}", Label.THRESHOLD))
        return None
    edge = own[0].edge
    trigger.threshold = Threshold(
        parameter=span.name,
        last_good=span.number(edge.last_good),
        first_bad=span.number(edge.first_bad),
        exact=edge.exact,
    )
    for crossing in crossings:
        label = Label.THRESHOLD if crossing.kind == kind else "other bug"
        notes.append(Note(_crossing_in_words(span, crossing), label, Certainty.INFERRED))
    if remarks := list(_remarks(span, edge, limits)):
        notes.append(Note("; ".join(remarks), "boundary"))
    return own[0].bad


def _scatter_in_words(span: Span, seen: Mapping[int, Tally]) -> str:
    failing = sorted(step for step, own in seen.items() if own.failures)
    passing = sorted(step for step, own in seen.items() if own.trials and not own.failures)
    between = [step for step in passing if failing[0] < step < failing[-1]] or passing
    bad, good = (first_few([span.text(step) for step in steps], _MOST_VALUES) for steps in (failing, between))
    text = f"it fails at scattered values of {span.name}, such as {bad}, and not at {good}"
    if not span.places and len(failing) > 2 and (divisor := math.gcd(*failing)) > 1:
        text += f". All that failed are multiples of {divisor:,}"
    return text


def _crossing_in_words(span: Span, crossing: Crossing) -> str:
    edge = crossing.edge
    bad, good = (f"{span.name}={span.text(step)}" for step in (edge.first_bad, edge.last_good))
    onward, back = ("up", "below") if edge.rising else ("down", "above")
    begins = f"it fails from {bad} {onward}" if edge.exact else f"it begins to fail between {good} and {bad}"
    failures, trials = crossing.good
    return f"{begins}; at {good} and {back}, {failures:,} of {counted(trials, 'trial')} failed so"


def _remarks(span: Span, edge: Edge, limits: Mapping[int, str]) -> Iterator[str]:
    for value in sorted(edge) if edge.exact and not span.places else ():
        if value >= _SMALLEST_ROUND_NUMBER and value.bit_count() == 1:
            yield f"{value:,} is a power of two, 2^{value.bit_length() - 1}"
        if value in limits:
            yield f"{value:,} is also a device limit: {limits[value]}"


def _order(strategy: Strategy, found: Dependence, trigger: Trigger, notes: list[Note]) -> Tally | None:
    name_of = strategy.design.name_of
    trigger.victim, trigger.passes_alone = name_of(found.victim), found.passes_alone
    if found.after:
        trigger.after = [name_of(item) for item in found.after]
        doubt = "" if found.smallest else ", though not all of them may be needed: the search was cut short"
        text = f"{trigger.victim} fails after {listed(trigger.after)}{doubt}"
        notes.append(Note(text, "order", Certainty.INFERRED))
    elif not found.alone.failures:
        notes.append(Note(f"the trials so far do not show whether it matters to {trigger.victim}", "order"))
    if found.passes_alone:
        notes.append(Note(f"{trigger.victim} passed {counted(found.alone.trials, 'trial')} of its own", "alone"))
    elif found.alone.failures:
        text = f"{trigger.victim} fails by itself too, in {found.alone.failures:,} of {found.alone.trials:,}"
        lasting = "" if strategy.design.reset else ", unless an earlier trial left something behind"
        notes.append(Note(f"{text}, so no earlier one is needed{lasting}", "alone"))
    elif found.passes_alone is False:
        notes.append(Note(f"{trigger.victim} fails in another way, so it may need an earlier one", "alone"))
    if found.after:
        return found.together
    whole = [trial for trial in strategy.trials if trial.plan.order is None and not trial.inconclusive]
    key = (found.victim, found.failure.kind)
    return Tally(sum(any((f.item, f.kind) == key for f in trial.failures) for trial in whole), len(whole))
