"""Save the wrong part of a region as Python source, with its inputs and a script that needs only torch."""

import json
import shutil
import textwrap
from pathlib import Path

import torch
from torch.fx import GraphModule
from torch.fx.graph_module import _format_import_block
from torch.package.importer import sys_importer

from ...base.values import dtype_name
from ...compile.backends import Backend
from .narrowing import Case
from .rounding import Mismatch


def backend_for_replay(backend: Backend) -> str | None:
    """Its registered name, or `module:function`. None for one that only the program itself can make."""
    if backend.name in torch._dynamo.list_backends(exclude_tags=()):
        return backend.function if isinstance(backend.function, str) else backend.name
    module, name = (getattr(backend.function, part, "<") for part in ("__module__", "__qualname__"))
    return None if module == "__main__" or "<" in module + name else f"{module}:{name}"


def write(case: Case, mismatch: Mismatch, backend: Backend, folder: Path) -> None:
    inputs = case.inputs
    saved = {
        "inputs": inputs.values,
        "requires_grad": inputs.requires_grad,
        "seeds": {(part.value, at): seed for (part, at), seed in (case.seeds or {}).items()},
    }
    torch.serialization.save(saved, folder / "inputs.pt")
    (folder / "region.py").write_text(_source(case.graph))
    about = {
        "backend": backend_for_replay(backend),
        "arguments": backend.arguments,
        "grad_enabled": inputs.grad_enabled,
        "autocast": {device: dtype_name(dtype) for device, dtype in inputs.autocast.items()},
        "result": [mismatch.key[0].value, mismatch.key[1]],
        "atol": mismatch.atol,
        "torch": str(torch.__version__),
    }
    (folder / "call.json").write_text(json.dumps(about, indent=2, default=repr) + "\n")
    shutil.copyfile(Path(__file__).with_name("replay.py"), folder / "replay.py")


def _source(graph: GraphModule) -> str:
    """A class for the graph, `Region`, and one for each of its subgraphs."""
    imports, classes = {"import torch"}, []
    for path, module in graph.named_modules(prefix="Region"):
        assert isinstance(module, GraphModule)
        code, name = module.graph.python_code("self"), path.replace(".", "_")
        imports.update(_format_import_block(code.globals, sys_importer).splitlines())
        children = "".join(
            f"\n    self.{child} = torch.fx.symbolic_trace({name}_{child}())" for child, _ in module.named_children()
        )
        body = f"def __init__(self):\n    super().__init__(){children}\n\n{code.src.strip()}\n"
        classes.append(f"class {name}(torch.nn.Module):\n{textwrap.indent(body, '    ')}")
    return "\n\n".join(["\n".join(sorted(imports)) + "\n", *classes])
