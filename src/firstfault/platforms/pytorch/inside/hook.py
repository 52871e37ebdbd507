"""Run by path at the start of every Python process: makes this folder a package, and waits for the frameworks."""
# pathlib takes longer to import than all the rest of this file.
# ruff: noqa: PTH120

import os
import sys

_PACKAGE = "_firstfault_torch"


def _start(module: str, what: str) -> None:
    try:
        __import__(f"{_PACKAGE}.{module}", fromlist=["start"]).start()
    except Exception as error:
        __import__(f"{_PACKAGE}.base.journal", fromlist=["Journal"]).Journal().failed(what, error)


def _note_compiling() -> None:
    """Leave the file by which switches.toml knows that torch.compile was used."""
    try:
        os.close(os.open(os.environ["FIRSTFAULT_RUN"] + "/torch-compiled", os.O_CREAT | os.O_WRONLY, 0o600))
    except (OSError, KeyError):
        return


sys.modules[_PACKAGE] = type(sys)(_PACKAGE)
sys.modules[_PACKAGE].__path__ = [os.path.dirname(__file__)]
_after_import = sys.modules["_firstfault_after_import"].call
_after_import("torch", lambda: _start("start", "PyTorch"))
_after_import("torch._inductor.compile_fx", _note_compiling)
if "numerics" in os.environ.get("FIRSTFAULT_TORCH_CHECKS", ""):
    _after_import("cupy", lambda: _start("nan.cupy_kernels", "CuPy's kernels"))
