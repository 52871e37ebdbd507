"""Says why a GPU or NPU program crashed, hung or gave a wrong answer.

Each command is a function of the same name that returns a `Verdict`. Where the command would exit with status 2, for
bad usage or unreadable input, the function raises a `ValueError`. Nothing else is public.
"""

from importlib import import_module
from typing import TYPE_CHECKING

# No module directly in this package may have one of these names: importing it would replace the function.
__all__ = ["Verdict", "attach", "compare", "diagnose", "doctor", "explain", "replay", "run"]

if TYPE_CHECKING:
    from firstfault.commands.attach import attach
    from firstfault.commands.compare import compare
    from firstfault.commands.diagnose import diagnose
    from firstfault.commands.doctor import doctor
    from firstfault.commands.explain import explain
    from firstfault.commands.replay import replay
    from firstfault.commands.run import run
    from firstfault.model.verdict import Verdict
else:

    def __getattr__(name: str) -> object:
        # On first use, so that one command never pays for another's imports, nor an idle pytest plugin for any.
        if name not in __all__:
            raise AttributeError(f"module 'firstfault' has no attribute {name!r}")
        home = "model.verdict" if name == "Verdict" else f"commands.{name}"
        return getattr(import_module(f"firstfault.{home}"), name)

    def __dir__() -> list[str]:
        return [*__all__, *(name for name in globals() if name.startswith("__"))]
