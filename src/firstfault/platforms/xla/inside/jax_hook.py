"""Run by path at the start of every Python process: loads our JAX code once the program has imported JAX."""
# pathlib takes longer to import than all the rest of this file.
# ruff: noqa: PTH118, PTH120

import os
import sys

_PACKAGE = "_firstfault_jax"
_PLATFORMS = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


def _start() -> None:
    # Empty packages stand in for the platforms' own, which import firstfault.
    for folder in ("", "pytorch", "xla"):
        name = f"{_PACKAGE}.{folder}".rstrip(".")
        sys.modules[name] = type(sys)(name)
        sys.modules[name].__path__ = [os.path.join(_PLATFORMS, folder)]
    try:
        __import__(f"{_PACKAGE}.xla.inside.start", fromlist=["start"]).start()
    except Exception as error:
        __import__(f"{_PACKAGE}.pytorch.inside.base.journal", fromlist=["Journal"]).Journal("JAX").failed("JAX", error)


sys.modules["_firstfault_after_import"].call("jax", _start)
