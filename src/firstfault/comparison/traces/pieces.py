"""Explain a step whose batch the runs cut up differently, from totals that do not depend on the cuts."""

import numpy as np

from firstfault.comparison.traces.alignment import Side
from firstfault.comparison.traces.parting import Parting, Why, percent
from firstfault.model.cause import Certainty
from firstfault.model.divergence import Reason
from firstfault.model.fault import Note, Step
from firstfault.model.wording import counted
from firstfault.runfolder.op_trace import RowKind

_WEIGH = (
    "Weight each piece's loss by its share of the batch's samples or tokens: a mean of means is not the batch's mean."
)


def _totals(side: Side, step: int) -> dict[int, tuple[int, int, float]]:
    """Return, for each module's output, its first row, its number of elements and its norm over all the pieces."""
    graph = side.graph
    rows = np.flatnonzero(graph.is_a(RowKind.OUTPUT, RowKind.PREDICTION) & (side.steps == step) & (graph.elements > 1))
    roles, first, group = np.unique(side.roles[rows], return_index=True, return_inverse=True)
    elements, squares = np.bincount(group, graph.elements[rows]), np.bincount(group, graph.field("squares", rows))
    return {roles[at]: (int(rows[first[at]]), int(elements[at]), squares[at] ** 0.5) for at in np.argsort(first)}


def split_step(parting: Parting) -> Why:
    alignment, graph = parting.alignment, parting.b
    step = int(graph.steps[parting.row]) + alignment.offset
    losses = [np.flatnonzero(side.graph.is_a(RowKind.LOSS) & (side.steps == step)) for side in alignment.sides]
    sums = [float(side.graph.field("sum", rows).sum()) for side, rows in zip(alignment.sides, losses, strict=True)]
    pieces = f"B takes the batch in {counted(len(losses[1]), 'piece')} and A in {len(losses[0]):,}"
    if len(losses[0]) == len(losses[1]):
        pieces = "the runs share the batch among different numbers of ranks"
    subject = f"the gradient of {parting.site.name}" if parting.site.name else "a gradient"
    why = Why(Reason.OPERATOR, f"{subject} differs{parting.by}{parting.when}, where {pieces}", int(losses[1][0]))
    why.evidence = [parting.values(), Note(f"they add up to {sums[0]:.6g} in A and {sums[1]:.6g} in B", "losses")]
    why.phase, why.certainty = "backward", Certainty.INFERRED
    in_a, in_b = (_totals(side, step) for side in alignment.sides)
    limit = max(parting.distances.least, 4 * float(parting.distances.roundoff[parting.row]))
    comparable = [role for role in in_b if role in in_a and in_a[role][1] == in_b[role][1]]
    for role in comparable:
        (_, _, one), (row, _, other) = in_a[role], in_b[role]
        if abs(one - other) > limit * max(one, other):
            apart = percent(abs(one - other) / max(one, other))
            text = f"over all the pieces, {graph.site(row).module}'s output differs first, by {apart} in norm"
            advice = (
                "Check that both runs get the same samples, and whether that module mixes them, as batch norm does."
            )
            why.row, why.phase, why.advice = row, None, [Step(advice)]
            why.evidence.append(Note(text, "forward"))
            return why
    if comparable:
        why.evidence.append(
            Note("over all the pieces, every module's output has the same norm in both runs", "forward")
        )
        why.advice.append(Step(_WEIGH))
    else:
        why.advice.append(Step(f"Check that a step covers the same samples in both runs. {_WEIGH}"))
    if graph.first_parent[why.row] >= 0:  # where the loss is computed, and not where backward() is called
        why.row = int(graph.first_parent[why.row])
    return why
