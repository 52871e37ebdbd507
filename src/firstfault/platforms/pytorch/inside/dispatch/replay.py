"""Runs this capsule's operator again, on the inputs that it had. Exits 1 if it fails the same way.

Usage: python replay.py [DEVICE]
"""

import json
import sys
from importlib import import_module
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

folder = Path(__file__).parent
about = json.loads((folder / "call.json").read_text())
device = sys.argv[1] if len(sys.argv) > 1 else about["device"]
call = torch.load(folder / "inputs.pt", weights_only=True)
for tensor in call["on_device"]:  # with its strides
    memory = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.element_size(),), (1,))
    tensor.data = memory.to(device).as_strided(tensor.shape, tensor.stride())

if "grid" in about:
    getattr(import_module("kernel"), about["operator"])[tuple(about["grid"])](*call["args"], **call["kwargs"])
    result = None
else:
    library, name, overload = about["operator"].split(".")
    if not hasattr(getattr(torch.ops, library), name):
        print(f"{library}.{name} is not part of torch: import what defines it at the top of this script")
        sys.exit(3)
    result = getattr(getattr(getattr(torch.ops, library), name), overload)(*call["args"], **call["kwargs"])
results = [leaf for leaf in tree_leaves(result) if torch.is_tensor(leaf)][: about["results"]]
output = [*results, *call["written"]][about["output"]].cpu()

if "rtol" in about:
    expected = torch.load(folder / "expected.pt", weights_only=True)
    bad, what = ~output.isclose(expected, about["rtol"], about["atol"], equal_nan=True), "wrong"
else:
    bad, what = ~output.isfinite(), "not finite"
print(f"{about['operator']}: {int(bad.sum()):,} of {bad.numel():,} values are {what}")
sys.exit(int(bad.any()))
