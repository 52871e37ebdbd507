"""Delete old runs and diagnoses from the default place, except those that the user has changed."""

import time
from contextlib import suppress
from pathlib import Path

from firstfault.runfolder.folder import MANIFEST
from firstfault.storage.inventory import is_untouched, remove_if_untouched
from firstfault.watch.size_cap import size_on_disk

MOST_BYTES = 10 << 30
_KEEP_SECONDS = 30 * 24 * 3600
_SAFE_SECONDS = 24 * 3600  # a run this recent stays, whatever its size


def remove_expired(place: Path, dated_by: str = MANIFEST) -> None:
    """Delete the folders whose file `dated_by` is 30 days old. Quick enough for every start."""
    for age, path in _by_age(place, dated_by):
        if age > _KEEP_SECONDS:
            remove_if_untouched(path)


def remove_excess(place: Path) -> None:
    """Delete the oldest runs while they take too much room together."""
    size = 0
    for age, path in _by_age(place, MANIFEST):
        if is_untouched(path):
            size += size_on_disk(path)
            if size > MOST_BYTES and age > _SAFE_SECONDS:
                remove_if_untouched(path)


def _by_age(place: Path, dated_by: str) -> list[tuple[float, Path]]:
    """Newest first. A run that is still going saves its manifest all the time."""
    ages = []
    with suppress(OSError):
        for path in place.iterdir():
            with suppress(OSError):
                ages.append((time.time() - (path / dated_by).stat().st_mtime, path))
    return sorted(ages)
