"""Huawei's Ascend NPUs."""

from typing import TYPE_CHECKING

from firstfault.platforms.api import ArtifactReader, Platform, Refine

if TYPE_CHECKING:
    from firstfault.comparison.readers.files import PlatformReader


def _refine() -> Refine:
    from firstfault.platforms.ascend.refine import refine

    return refine


def _artifacts() -> ArtifactReader:
    from firstfault.platforms.ascend import artifacts

    return artifacts


def _results() -> "PlatformReader":
    from firstfault.platforms.ascend import results

    return results


PLATFORM = Platform(name="ascend", refine=_refine, artifacts=_artifacts, results=_results, refine_reads_artifacts=True)
