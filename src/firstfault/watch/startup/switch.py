"""Run a switch's Python statements once its library is imported. This runs in the user's interpreter."""

import os
import sys

_module = os.environ.get("FIRSTFAULT_SWITCH_AFTER", "")


def _apply() -> None:
    package, _, name = _module.rpartition(".")
    if package:  # which the import system does only after we return
        setattr(sys.modules[package], name, sys.modules[_module])
    top = _module.partition(".")[0]
    exec(os.environ["FIRSTFAULT_SWITCH"], {top: sys.modules[top]})


sys.modules["_firstfault_after_import"].call(_module, _apply)
