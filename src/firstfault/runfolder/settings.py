"""The checks that a run was asked for, and the environment that the platforms set up for them."""

from pathlib import Path

from msgspec import Struct

from firstfault.model.wording import bare_kernel_name


class Settings(Struct, kw_only=True):
    guard: bool = False  # also true with `guard_only`
    guard_only: str | None = None  # a kernel's bare name or its symbol, as is `capture`
    capture: str | None = None
    numerics: bool = False
    against: str | None = None
    trace: bool = False  # also true with `trace_from`
    trace_from: int = 0  # a step
    races: bool = False
    hang_after: float | None = None  # seconds
    dump: bool = True
    variables: dict[str, str] = {}  # more environment for the program; `diagnose` arms its captures with it

    def __post_init__(self) -> None:
        self.guard_only, self.capture = bare_kernel_name(self.guard_only), bare_kernel_name(self.capture)
        self.guard = self.guard or self.guard_only is not None
        self.trace = self.trace or self.trace_from != 0


class Arming(Struct, kw_only=True):
    """What one platform sets up before the program starts."""

    variables: dict[str, str] = {}
    python_hooks: list[Path] = []  # standard-library-only files, run at the start of every Python process in the tree
