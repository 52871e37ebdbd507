"""Runs region.py eagerly and compiled, on the inputs that it had. Exits 1 if the two disagree.

Usage: python replay.py [BACKEND]

BACKEND is a name that torch.compile knows, or MODULE:FUNCTION. The default is the program's own.
"""

import json
import pkgutil
import runpy
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

folder = Path(__file__).parent
about = json.loads((folder / "call.json").read_text())
backend = sys.argv[1] if len(sys.argv) > 1 else about["backend"]
if backend is None:
    print("The program made its own backend. Put that on PYTHONPATH, and run: python replay.py MODULE:FUNCTION")
    sys.exit(3)
arguments = about["arguments"] if backend == about["backend"] else {"dynamic": about["arguments"]["dynamic"]}
part, index = about["result"]


def run(compiled: bool) -> Any:
    saved = torch.load(folder / "inputs.pt", weights_only=True)
    region = runpy.run_path(str(folder / "region.py"))["Region"]()
    if compiled:
        region = torch.compile(
            region, backend=pkgutil.resolve_name(backend) if ":" in backend else backend, **arguments
        )
    pairs = list(zip(saved["inputs"], saved["requires_grad"], strict=True))
    leaves = [value.requires_grad_() if needed else value for value, needed in pairs]
    inputs = [value.clone() if needed else value for value, needed in pairs]  # the region may write to them
    with ExitStack() as modes:
        modes.enter_context(torch.set_grad_enabled(about["grad_enabled"]))
        for device, dtype in about["autocast"].items():
            modes.enter_context(torch.autocast(device, getattr(torch, dtype)))
        results = {"output": list(filter(torch.is_tensor, tree_leaves(region(*inputs)))), "input": inputs}
    if part != "gradient":
        return results[part][index].detach()
    seeds = {(kind, at): seed for (kind, at), seed in saved["seeds"].items() if results[kind][at].requires_grad}
    torch.autograd.backward([results[kind][at] for kind, at in seeds], list(seeds.values()))
    return torch.zeros_like(leaves[index]) if leaves[index].grad is None else leaves[index].grad.to_dense()


expected, actual = run(compiled=False), run(compiled=True)
if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
    print(
        f"{part} {index} is {actual.dtype} {list(actual.shape)}, and {expected.dtype} {list(expected.shape)} in eager"
    )
    sys.exit(1)
wide = torch.complex128 if actual.is_complex() else torch.float64
bad = ~actual.to(wide).isclose(expected.to(wide), 0, about["atol"], equal_nan=True)
print(f"{part} {index}: {int(bad.sum()):,} of {bad.numel():,} values differ from eager's by over {about['atol']:.3g}")
sys.exit(int(bad.any()))
