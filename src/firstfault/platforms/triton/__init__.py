"""Triton, whose kernels the CUDA platform records."""

from collections.abc import Callable

from firstfault.platforms.api import Platform, TellVariant


def _follow_variants() -> Callable[[TellVariant], None]:
    from firstfault.platforms.triton.pytest_hooks import follow_variants

    return follow_variants


PLATFORM = Platform(name="triton", follow_variants=_follow_variants)
