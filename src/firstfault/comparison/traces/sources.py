"""Explain a difference in something that no operator computed: an input, a weight, a setting or a random state."""

from collections.abc import Callable

import numpy as np

from firstfault.comparison.traces.parting import Parting, Why, brief, within
from firstfault.model.cause import Certainty
from firstfault.model.divergence import Reason
from firstfault.model.fault import Note, Step
from firstfault.model.wording import counted, first_few
from firstfault.runfolder.op_trace import RowKind

_SEED_CALLS = {"NumPy": "np.random.seed()", "Python": "random.seed()"}
_CHECK_THE_DATA = "Check that both runs read the same data, in the same order, with the same preprocessing."


def _rebuilt(parting: Parting) -> str | None:
    """Say when a run was resumed, if one was."""
    if offset := parting.alignment.offset:
        return f"{'B' if offset > 0 else 'A'} was resumed at step {abs(offset):,}"
    found = []
    for name, side in zip("AB", parting.alignment.sides, strict=True):
        graph = side.graph
        loaded = (
            graph.is_a(RowKind.WEIGHT) & (graph.first_parent < 0) & (graph.steps > 0) & (graph.steps <= parting.step)
        )
        again = np.flatnonzero(
            loaded & np.isin(side.roles, side.roles[graph.is_a(RowKind.UPDATE) & (graph.steps == 0)])
        )
        if len(again):
            found.append(f"{name} was resumed at step {graph.steps[again[-1]]:,}")
    return found[0] if len(found) == 1 else None


def setting(parting: Parting) -> Why:
    name = parting.site.name or ""
    is_rate = name.partition(" ")[0] == "lr"
    what = f"the learning rate{name[2:]}" if is_rate else f"the optimizer's {name}"
    one, other = parting.a.field("sum", parting.partner), parting.b.field("sum", parting.row)
    why = Why(Reason.SCALAR, f"{what} is {one:.6g} in A and {other:.6g} in B{parting.when}", parting.row)
    why.evidence.append(Note("until then the runs agree, in weights and gradients", "before"))
    if resumed := _rebuilt(parting):
        why.advice.append(Step(f"{resumed}: save and load the {'scheduler' if is_rate else 'optimizer'}'s state too."))
    elif parting.step and is_rate:
        why.advice.append(Step("Check the scheduler's settings, and how often each run calls its step()."))
    else:
        why.advice.append(Step("Give both optimizers the same settings."))
    return why


def state(parting: Parting, summary: str | None = None) -> Why:
    summary = summary or f"the optimizer's state differs{parting.by}{parting.when}, for {parting.site.name}"
    resumed = _rebuilt(parting)
    advice = (
        f"{resumed}: save and load the optimizer's state too."
        if resumed
        else "Check what changes the optimizer's state."
    )
    return Why(Reason.STATE, summary, parting.row, advice=[Step(advice)])


def weight(parting: Parting, explain: Callable[[Parting], Why]) -> Why:
    """`explain` says why a result differs, for a weight that an operator made."""
    graph, distances, name = parting.b, parting.distances, parting.site.name or "a parameter"
    when = parting.when if parting.step else " from the start"
    why = Why(Reason.WEIGHT, f"the weight {name} differs{parting.by}{when}", parting.row, [parting.values()])
    why.step = parting.step
    weights = graph.is_a(RowKind.WEIGHT) & (graph.steps == parting.step) & (parting.alignment.b.partners >= 0)
    names = [
        graph.site(int(row)).name or "" for row in np.flatnonzero(weights & (distances.tested > distances.allowed))
    ]
    others = [other for other in names if other != name]
    told = f"so {'does' if len(others) == 1 else 'do'} {first_few(others, 4)}" if others else "no other weight differs"
    why.evidence.append(Note(f"{told}, of {counted(int(weights.sum()), 'weight')} compared", "others"))
    if (maker := _maker(parting)) is not None:
        cause = explain(parting.at(maker))
        random = [note for note in cause.evidence if note.label == "random"]
        why.evidence += [Note(f"at {brief(graph.site(cause.row).line)}: {cause.summary}", "made"), *random]
        if random or cause.reason is not Reason.INPUT:
            why.reason, why.advice, why.row = Reason.SEED if random else Reason.WEIGHT, cause.advice, cause.row
            return why
    resumed = _rebuilt(parting)
    lost = f"{resumed}: check that the checkpoint holds {name}, and that it is loaded."
    why.advice.append(Step(lost if resumed else f"Check how each run loads, converts or initialises {name}."))
    return why


def _maker(parting: Parting) -> int | None:
    """Find the paired result that the weight is a copy of."""
    graph = parting.b
    rows = np.flatnonzero((graph.is_a(RowKind.RESULT) & parting.distances.differs)[: parting.row])
    rows = rows[graph.field("hash", rows) == graph.field("hash", parting.row)]
    return int(rows[0]) if len(rows) else None


def outside(parting: Parting) -> Why:
    site = parting.site
    what = "a DataLoader's batch" if site.operator == "DataLoader" else f"an input{within(site)}"
    why = Why(Reason.INPUT, f"the runs get different data{parting.when}: {what} differs{parting.by}", parting.row)
    why.evidence, why.phase = [parting.values()], "input"
    add_unseeded(why, parting)
    if not why.advice and (seeded := seed(parting)):
        why.evidence += [Note(note.text, note.label, Certainty.INFERRED) for note in seeded.evidence]
        why.advice += seeded.advice
    if resumed := _rebuilt(parting):
        why.advice.insert(0, Step(f"{resumed}: restore the position in the data, and the random state, too."))
    why.advice = why.advice or [Step(_CHECK_THE_DATA)]
    return why


def add_unseeded(why: Why, parting: Parting) -> None:
    """Name the generators outside PyTorch that may be behind a value which came from Python."""
    if parting.unseeded:
        where = first_few((line.rpartition("/")[2] for line in parting.unseeded), 3)
        why.evidence.append(Note(f"a NumPy generator is made with no seed at {where}", "random", Certainty.INFERRED))
        why.advice.append(Step(f"Give a seed to the generator at {where}."))
    for name in _global_generators(parting):
        text = f"{name}'s global generator is drawn from, and its state differs between the runs"
        why.evidence.append(Note(text, "random", Certainty.INFERRED))
        why.advice.append(Step(f"Call {_SEED_CALLS[name]} at the start."))


def _global_generators(parting: Parting) -> list[str]:
    alignment, graph = parting.alignment, parting.b
    states = graph.by_site(lambda site: site.kind is RowKind.RANDOM and site.name in _SEED_CALLS, np.bool_)
    rows = np.flatnonzero(states & (graph.steps <= parting.step + 1) & (alignment.b.partners >= 0))
    differ = rows[graph.field("hash", rows) != parting.a.field("hash", alignment.b.partners[rows])]
    return sorted({graph.site(row).name or "" for row in differ})


def seed(parting: Parting) -> Why | None:
    """Explain the difference by a generator of PyTorch's, if one that it draws from is in another state."""
    a, b = parting.a, parting.b
    states = [
        sorted([*stretch.inputs_of(RowKind.RANDOM), *stretch.rows_of(RowKind.RANDOM)]) for stretch in parting.stretches
    ]
    if not all(states):
        return None
    one, other = states[0][0], states[1][0]
    site = b.site(other)
    if a.site(one).name != site.name:
        text = f"A draws on {a.site(one).name} and B on {site.name}, whose generators give different numbers"
        advice = "Draw on the CPU and move the result, or turn dropout off for the comparison."
    elif a.arguments(one) != b.arguments(other):
        text = f"PyTorch's seed is {a.arguments(one)} in A and {b.arguments(other)} in B"
        advice = "Call torch.manual_seed() with the same number in both runs, before this line."
    elif a.field("hash", one) != b.field("hash", other):
        text = f"the seed is {b.arguments(other)} in both, but one run has drawn more numbers from it by then"
        resumed = _rebuilt(parting)
        advice = (
            f"{resumed}: save and restore the random state too."
            if resumed
            else "Seed again just before this line, or give it a generator of its own."
        )
    else:
        return None
    summary = f"{site.operator}{within(site)} draws different random numbers{parting.when}"
    return Why(Reason.SEED, summary, other, [Note(text, "random")], [Step(advice)])
