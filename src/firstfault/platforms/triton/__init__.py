"""Triton, whose kernels the CUDA platform records."""

from firstfault.platforms.api import Platform, lazy

PLATFORM = Platform(name="triton", follow_variants=lazy("triton.pytest_hooks:follow_variants"))
