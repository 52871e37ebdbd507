"""The host: its kernel, schedulers, Python and compilers."""

from firstfault.platforms.api import Platform, Refine


def _refine() -> Refine:
    from firstfault.platforms.host.refine import refine

    return refine


PLATFORM = Platform(name="host", refine=_refine)
