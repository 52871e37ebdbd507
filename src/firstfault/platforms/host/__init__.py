"""The host: its kernel, schedulers, Python and compilers."""

from firstfault.platforms.api import Platform, lazy

PLATFORM = Platform(name="host", refine=lazy("host.refine:refine"))
