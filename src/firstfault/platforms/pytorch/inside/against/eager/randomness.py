"""Make a twin of a region that draws no random numbers, since a compiler may draw them in its own way."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate

from ...compile.graphs import Walk, add_input, all_nodes, copy_graph, operator_name
from ...compile.inputs import Inputs, generators

_POSITIONS_OF_DROPOUT_P = {"scaled_dot_product_attention": 4, "multi_head_attention_forward": 10}


def random_state() -> list[list[int]]:
    return [generator.get_state().tolist() for generator in generators()]


def without_randomness(module: GraphModule, inputs: Inputs) -> tuple[GraphModule, list[Tensor]]:
    """Turn dropout off, and replace each other random operator by what it drew once, which the twin takes last."""
    twin = copy_graph(module)
    for node in all_nodes(twin):
        _turn_dropout_off(node)
    drawn: dict[Node, tuple[Any, bool]] = {}

    def note_draws(node: Node, values: Mapping[Node, Any], run: Callable[[], Any]) -> Any:
        before, result = random_state(), run()
        if random_state() != before:
            in_place = bool(node.all_input_nodes) and result is values[node.all_input_nodes[0]]
            drawn[node] = (map_aggregate(result, _copied), in_place)
        return result

    inputs.run(Walk(twin, note_draws).run)
    graph, arguments = twin.graph, list[Tensor]()

    def as_input(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        arguments.append(value)
        return add_input(graph, "drawn")

    for node, (result, in_place) in drawn.items():
        given = map_aggregate(result, as_input)
        node.args, node.kwargs = (node.all_input_nodes[0], given) if in_place else (given,), {}
        if isinstance(given, Node):
            node.op, node.target = "call_method", "copy_" if in_place else "clone"
        else:
            node.op, node.target = "call_function", tuple
    for member in twin.modules():
        if isinstance(member, GraphModule):
            member.recompile()
    return twin, arguments


def _copied(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, Tensor) else value


def _turn_dropout_off(node: Node) -> None:
    name = operator_name(node) if node.op == "call_function" else ""
    position, keyword = (_POSITIONS_OF_DROPOUT_P[name], "dropout_p") if name in _POSITIONS_OF_DROPOUT_P else (1, "p")
    if keyword == "dropout_p" or "dropout" in name:
        if len(node.args) > position:
            node.update_arg(position, 0.0)
        else:
            node.update_kwarg(keyword, 0.0)
