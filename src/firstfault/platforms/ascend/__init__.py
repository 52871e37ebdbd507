"""Huawei's Ascend NPUs."""

from firstfault.platforms.api import Platform, lazy

PLATFORM = Platform(
    name="ascend",
    refine=lazy("ascend.refine:refine"),
    artifacts=lazy("ascend.artifacts"),
    results=lazy("ascend.results"),
    refine_reads_artifacts=True,
)
