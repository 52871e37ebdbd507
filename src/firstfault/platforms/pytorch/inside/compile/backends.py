"""Name a region's backend, and compile other graphs with it."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from .graphs import copy_graph

INDUCTOR = "inductor"
_WRAPPED = ("_torchdynamo_orig_backend", "_torchdynamo_orig_callable", "backend_compile_fn")


class Backend:
    """The arguments that the program gave to torch.compile, less CUDA graphs.

    A graph of ours would share the memory pool of the program's, and overwrite results that it still holds.
    """

    def __init__(self, compiler: Any, graph: GraphModule) -> None:
        compiler = _unwrap(compiler)
        self.function: Any = getattr(compiler, "compiler_fn", compiler)
        self.name = str(getattr(compiler, "compiler_name", None) or getattr(compiler, "__name__", "unknown"))
        self.arguments: dict[str, Any] = dict(getattr(compiler, "kwargs", {}))
        self.cuda_graphs = self.name == "cudagraphs"
        if isinstance(compiler, torch._TorchCompileInductorWrapper):
            options = dict(compiler.config)
            self.cuda_graphs = bool(options.get("triton.cudagraphs", torch._inductor.config.triton.cudagraphs))
            self.function, self.arguments = INDUCTOR, {"options": options | {"triton.cudagraphs": False}}
        elif self.cuda_graphs:
            self.function = "aot_eager"
        examples = (node.meta.get("example_value") for node in graph.graph.nodes if node.op == "placeholder")
        self.arguments["dynamic"] = any(isinstance(example, torch.SymInt) for example in examples)

    def compile(self, graph: GraphModule, options: dict[str, Any] | None = None) -> Callable[..., Any]:
        """`options` are more of Inductor's."""
        more = {"options": self.arguments["options"] | options} if options else {}
        return compile_quietly(graph, backend=self.function, **self.arguments | more)


def compile_quietly(graph: GraphModule, **arguments: Any) -> Callable[..., Any]:
    # A copy has code of its own. Dynamo skips the code of a graph that was made while it was compiling.
    compiled = torch.compile(copy_graph(graph).forward, fullgraph=True, **arguments)

    def call(*args: Any) -> Any:
        # Each call of compiled code begins a generation, after which CUDA graphs overwrite their earlier outputs.
        tracker = torch._dynamo.mutation_guard.GenerationTracker
        generation = tracker.generation
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the program has had the compiler's warnings once
                return compiled(*args)
        finally:
            tracker.generation = generation

    return call


def _unwrap(compiler: Any) -> Any:
    """Take off Dynamo's debugging wrapper, and the one that splits graphs for DDP."""
    owner = getattr(compiler, "__self__", compiler)
    inner = next(filter(None, (getattr(owner, name, None) for name in _WRAPPED)), None)
    return compiler if inner is None else _unwrap(inner)
