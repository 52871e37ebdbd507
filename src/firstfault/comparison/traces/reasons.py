"""Say why two runs part at a pair of values."""

from itertools import groupby

from firstfault.comparison.traces import pieces, sources
from firstfault.comparison.traces.alignment import operator_of
from firstfault.comparison.traces.graph import Graph
from firstfault.comparison.traces.parting import Parting, Stretch, Why, brief, percent, within
from firstfault.comparison.traces.search import Search
from firstfault.model.cause import Certainty
from firstfault.model.divergence import Reason
from firstfault.model.fault import Note, Step
from firstfault.model.wording import first_few
from firstfault.runfolder.op_trace import RowKind

_FROM_PYTHON = ("tensor", "as_tensor", "asarray", "new_tensor")
_COMPILED = "torch.compile"
_AMPLIFIERS = frozenset(
    [
        "sin",
        "cos",
        "tan",
        "exp",
        "pow",
        "fmod",
        "remainder",
        "log",
        "div",
        "reciprocal",
        "rsqrt",
        "softmax",
        "inv",
        "inverse",
        "linalg_inv",
        "linalg_solve",
        "polar",
    ]
)
_MOST_GAIN = 300  # of any other operator
_MOST_LINES = 6
_DETERMINISM = "Call torch.use_deterministic_algorithms(True), or use a wider type for this operator."


def explain(parting: Parting, search: Search, *, amplified: bool = False) -> Why:
    kind, (in_a, in_b) = parting.site.kind, parting.stretches
    if amplified:
        return _amplified(parting, search)
    if in_a.rows_of(RowKind.GAP) or in_b.rows_of(RowKind.GAP):
        return _in_a_gap(parting)
    if kind is RowKind.SETTING:
        return sources.setting(parting)
    if kind is RowKind.STATE:
        return sources.state(parting)
    if kind is RowKind.WEIGHT or (kind is RowKind.UPDATE and in_a.site.kind is RowKind.WEIGHT):
        return sources.weight(parting)
    if kind is RowKind.INPUT or parting.site.operator in _FROM_PYTHON:
        return sources.outside(parting)
    if kind is RowKind.UPDATE:
        return _update(parting)
    if (
        kind in (RowKind.GRADIENT, RowKind.APPLIED)
        and parting.step + parting.alignment.offset in parting.alignment.split
    ):
        return pieces.split_step(parting)
    return (
        (kind is not RowKind.GRADIENT and sources.seed(parting))
        or _other_operators(parting)
        or _other_arguments(parting)
        or _overflow(parting)
        or _other_operands(parting)
        or (_amplified(parting, search) if _amplifies(parting) else same_operator(parting))
    )


def subject(parting: Parting) -> str:
    """Name the value: `the result of linear in layers.0`, `the gradient of head.bias`."""
    site = parting.site
    if site.kind in (RowKind.GRADIENT, RowKind.APPLIED):
        made = parting.b.site(parting.b.first_parent[parting.row])
        return f"the gradient of {site.name or f'the result of {made.operator}{within(made)}'}"
    if site.kind in (RowKind.OUTPUT, RowKind.PREDICTION):
        return f"the output of {site.module}"
    if site.kind in (RowKind.RESULT, RowKind.CAST):
        return f"the result of {site.operator}{within(site)}"
    names = {RowKind.LOSS: "the loss", RowKind.BACKWARD: "the loss", RowKind.INPUT: "an input"}
    return site.name or names.get(site.kind, f"a value{within(site)}")


def _computed(stretch: Stretch) -> list[int]:
    return stretch.rows_of(RowKind.RESULT, RowKind.UPDATE)


def _maker(parting: Parting) -> int:
    """Return B's row for the operator that made the value. For a gradient, that is the one whose backward did."""
    graph, row = parting.b, parting.row
    if parting.site.kind is RowKind.APPLIED:
        row = int(graph.first_parent[row])
    if graph.site(row).kind is RowKind.GRADIENT:
        users = [at for at in graph.parents(row)[1:] if graph.site(at).kind in (RowKind.RESULT, RowKind.CAST)]
        return max(users, default=int(graph.first_parent[row]))
    return int(graph.first_parent[row]) if graph.is_mark[row] else row


def _phase(parting: Parting) -> str | None:
    return "backward" if parting.site.phase == "backward" else None


def _listing(name: str, graph: Graph, rows: list[int]) -> Note:
    """List the operators, by the lines that call them."""
    lines = []
    for line, group in groupby(rows, lambda row: graph.site(row).library or graph.site(row).line):
        operators = first_few((graph.site(row).operator for row in group), 5)
        lines.append(f"{brief(line)}  [{operators}]  {(line and line.text) or ''}".rstrip())
    lines = list(dict.fromkeys(lines))
    if len(lines) > _MOST_LINES:
        lines = [*lines[: _MOST_LINES - 2], f"({len(lines) - _MOST_LINES + 1:,} more lines)", lines[-1]]
    return Note(
        "runs these, which the other run does not" if rows else "runs nothing in their place", name, lines=lines
    )


def _other_operators(parting: Parting) -> Why | None:
    a, b = parting.a, parting.b
    rows_a, rows_b = map(_computed, parting.stretches)
    if operator_of(a.site(parting.partner)) != operator_of(parting.site):
        rows_a += [parting.partner] if a.site(parting.partner).kind is RowKind.RESULT else []
        rows_b += [parting.row] if parting.site.kind is RowKind.RESULT else []
    names_a, names_b = [operator_of(a.site(row)) for row in rows_a], [operator_of(b.site(row)) for row in rows_b]
    if names_a == names_b:
        return None
    row = rows_b[-1] if rows_b else _maker(parting)
    site = b.site(row)
    why = Why(Reason.OPERATOR, "", row, [_listing("A", a, rows_a), _listing("B", b, rows_b)], phase=_phase(parting))
    why.evidence.append(parting.values())
    differs = f"differ{parting.by}{parting.when}, from {parting.inputs_are}"
    if (_COMPILED in names_a) != (_COMPILED in names_b):
        compiled, eager = "AB" if _COMPILED in names_a else "BA"
        what = "gradients" if why.phase else "results"
        why.summary = f"the {what} of torch.compile in {compiled} and of eager code in {eager} {differs}"
        why.evidence = why.evidence[-1:]
        why.advice.append(
            Step(f"To find the line inside the compiled region, run {compiled} again with --against eager.")
        )
        return why
    ways = [first_few(names, 3) if len(names) <= 3 else f"{len(names):,} operators" for names in (names_a, names_b)]
    why.summary = f"A runs {ways[0]}{within(site)} where B runs {ways[1]}, and their results {differs}"
    if not rows_a or not rows_b:
        only, way = ("A", ways[0]) if rows_a else ("B", ways[1])
        why.summary = f"only {only} runs {way}, so {subject(parting)} differs{parting.by}{parting.when}"
    why.advice.append(Step("Check that the lines above compute the same thing in both runs."))
    return why


def _other_arguments(parting: Parting) -> Why | None:
    a, b, maker = parting.a, parting.b, _maker(parting)
    pairs = [*zip(*map(_computed, parting.stretches), strict=False), (int(parting.alignment.b.partners[maker]), maker)]
    for one, other in pairs:
        if one >= 0 and a.arguments(one) != b.arguments(other):
            site = b.site(other)
            parts_a, parts_b = a.arguments(one).split(", "), b.arguments(other).split(", ")
            shown = [
                ", ".join(part for part in mine if part not in theirs) or f"({', '.join(mine)})"
                for mine, theirs in ((parts_a, parts_b), (parts_b, parts_a))
            ]
            summary = f"{site.operator}{within(site)} is given {shown[0]} in A and {shown[1]} in B{parting.when}"
            advice = Step("Find out why this argument differs between the runs.")
            return Why(Reason.SCALAR, summary, other, [parting.values()], [advice])
    return None


def _overflow(parting: Parting) -> Why | None:
    sides = [("A", parting.a, parting.partner), ("B", parting.b, parting.row)]
    (_, finite, at), (name, graph, row) = sorted(sides, key=lambda side: int(side[1].field("left_out", side[2])))
    if graph.field("left_out", row) == finite.field("left_out", at) or graph.form(row).dtype == finite.form(at).dtype:
        return None
    summary = f"{subject(parting)} is not finite in {name}'s {graph.form(row).dtype}{parting.when}"
    advice = Step(f"Compute it in {finite.form(at).dtype}, as the other run does.")
    return Why(Reason.PRECISION, summary, _maker(parting), [parting.values()], [advice], _phase(parting))


def _other_operands(parting: Parting) -> Why | None:
    """The same operator is given other values, or the same ones in another order."""
    in_a, in_b = parting.stretches
    a, b, partners = parting.a, parting.b, parting.alignment.b.partners
    given = (RowKind.INPUT, RowKind.WEIGHT, RowKind.CAST)
    if not in_a.unpaired and not in_b.unpaired:
        same = a.parents(parting.partner) == [partners[row] for row in b.parents(parting.row)]
    else:
        same = in_a.inputs == sorted(partners[in_b.inputs]) and not in_a.rows_of(*given[:2]) + in_b.rows_of(*given[:2])
    if same or parting.site.kind is RowKind.UNSEEN:
        return None
    maker = _maker(parting)
    site = b.site(maker)
    notes = [
        Note(
            first_few((_operand(graph, row) for row in (*stretch.inputs, *stretch.rows_of(*given))), 6) or "nothing",
            name,
        )
        for name, graph, stretch in (("A takes", a, in_a), ("B takes", b, in_b))
    ]
    summary = f"{site.operator}{within(site)} is given other operands in B{parting.when}"
    advice = Step("Check which tensors each run passes here.")
    return Why(Reason.OPERATOR, summary, maker, [*notes, parting.values()], [advice], _phase(parting))


def _operand(graph: Graph, row: int) -> str:
    site = graph.site(row)
    return site.name or f"{site.operator or site.kind.value} at {brief(site.library or site.line)}"


def _amplifies(parting: Parting) -> bool:
    """Whether the inputs' own difference is enough to cause this one, in an operator that is that sensitive."""
    distances, site = parting.distances, parting.b.site(_maker(parting))
    incoming, apart = distances.incoming[parting.row], distances.apart[parting.row]
    if operator_of(site) in _AMPLIFIERS:
        return bool(incoming) or parting.a.form(parting.partner).dtype != parting.b.form(parting.row).dtype
    return bool(apart < _MOST_GAIN * incoming)


def _amplified(parting: Parting, search: Search) -> Why:
    a, b, maker = parting.a, parting.b, _maker(parting)
    origin = parting.at(search.origin(parting.row))
    grown = f"{subject(parting)} differs{parting.by}"
    if is_unrepeatable(origin):
        why = same_operator(origin)
        why.summary += f", and that grows until {grown}"
        why.evidence.append(Note(f"{grown}, at {brief(b.site(maker).line)}", "amplified"))
        return why
    site, errors = b.site(maker), parting.distances.inherited[1].errors
    operand = max(b.parents(parting.row), key=errors.__getitem__, default=parting.row)
    error = errors[operand] or parting.distances.roundoff[parting.row] / 2
    summary = f"{site.operator}{within(site)} amplifies a rounding error of {percent(error)}{parting.when}"
    why = Why(
        Reason.PRECISION, f"{summary}: its result differs{parting.by}", maker, [parting.values()], [], _phase(parting)
    )
    why.certainty = Certainty.INFERRED
    if (partner := parting.alignment.b.partners[operand]) >= 0:
        types, peak = (a.form(partner).dtype, b.form(operand).dtype), b.field("peak", operand)
        kinds = f"is {types[0]} in A and {types[1]} in B" if types[0] != types[1] else f"is {types[0]}"
        text = f"{_operand(b, operand)} {kinds}, with values up to {peak:.4g}"
        why.evidence.append(Note(text, "operand"))
    if origin.row not in (operand, parting.row):
        why.evidence.append(Note(f"in {subject(origin)}, at {brief(b.site(_maker(origin)).line)}", "began"))
    advice = "Compute this line, and its operand from the start, in a wider type and outside autocast."
    why.advice.append(Step(advice))
    return why


def is_unrepeatable(parting: Parting) -> bool:
    """Whether the same operator, on the same device and type, got equal bits and gave different ones."""
    a, b, maker = parting.a, parting.b, _maker(parting)
    partner = parting.alignment.b.partners[maker]
    return bool(
        partner >= 0
        and b.site(maker).kind is RowKind.RESULT
        and b.parents(maker)
        and not parting.distances.incoming[parting.row]
        and not any(stretch.unpaired for stretch in parting.stretches)
        and (a.form(partner), a.arguments(partner)) == (b.form(maker), b.arguments(maker))
        and a.trace.about.environment == b.trace.about.environment
        and not sources.seed(parting)
    )


def same_operator(parting: Parting) -> Why:
    graph, maker, phase = parting.b, _maker(parting), _phase(parting)
    site = graph.site(maker)
    what = f"{'the backward of ' if phase else ''}{site.operator}{within(site)}"
    why = Why(Reason.RESULT, "", maker, [parting.values()], phase=phase)
    if site.kind is RowKind.UNSEEN:
        handed = parting.stretches[1].rows_of(RowKind.JOIN)
        why.row, what = handed[-1] if handed else maker, f"a custom kernel or a collective{within(site)}"
        why.certainty = Certainty.INFERRED
        why.advice.append(
            Step(
                "Check that the kernel writes every element, and has no race. For a collective, check the other ranks."
            )
        )
    elif is_unrepeatable(parting) and parting.distances.tested[parting.row] <= parting.distances.allowed[parting.row]:
        why.summary = f"{what} is not deterministic: on equal inputs its result differs{parting.by}{parting.when}"
        why.advice.append(Step(_DETERMINISM))
        return why
    elif site.operator in (_COMPILED, "CUDAGraph.replay"):
        why.certainty = Certainty.INFERRED  # it may read tensors and numbers that it is not passed
        why.advice.append(
            Step("Run both again with TORCH_COMPILE_DISABLE=1 or without graphs, so that the trace sees inside.")
        )
    else:
        why.advice.append(Step("To see which run is wrong, run each again with --against cpu."))
    why.summary = f"{what} gives another result from {parting.inputs_are}{parting.when}: it differs{parting.by}"
    return why


def _update(parting: Parting) -> Why:
    (in_a, in_b), name = parting.stretches, parting.site.name
    if (
        bool(in_a.rows_of(RowKind.STATE)) != bool(in_b.rows_of(RowKind.STATE))
        and in_a.site.operator == in_b.site.operator
    ):
        has, lacks = "AB" if in_a.rows_of(RowKind.STATE) else "BA"
        return sources.state(parting, f"the optimizer has state for {name} in {has} and none in {lacks}{parting.when}")
    if in_a.site.operator != in_b.site.operator:
        summary = f"{in_a.site.operator} in A and {in_b.site.operator} in B update {name} differently{parting.when}"
        return Why(Reason.OPERATOR, summary, parting.row, [parting.values()], [Step("Use the same optimizer in both.")])
    why = _other_operators(parting) or same_operator(parting)
    why.evidence.insert(0, Note(name or "", "weight"))
    return why


def _in_a_gap(parting: Parting) -> Why:
    steps = parting.alignment.steps - parting.alignment.offset
    first = int(steps[steps < parting.step].max(initial=-1)) + 1
    summary = f"the runs part between steps {first:,} and {parting.step:,}, which the traces leave out"
    evidence = [Note(f"{subject(parting)} differs{parting.by} by then", "seen"), parting.values()]
    return Why(
        Reason.UNTRACED, summary, parting.row, evidence, [Step(f"Trace both runs again with --trace-from {first}.")]
    )
