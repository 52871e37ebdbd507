"""Record what we wrote in a folder, so that it is deleted only while it holds nothing of the user's.

A folder with no inventory, or one that does not match, is the user's.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from firstfault.storage.private import OTHERS, write_private

INVENTORY = ".firstfault-inventory"


class _Inventory(msgspec.Struct):
    name: str  # the folder's
    entries: dict[str, tuple[int, int] | None]  # size and mtime_ns; None for a folder, or a file that may still change


def write_inventory(folder: Path, *, finished: bool = True) -> None:
    """List the folder as ours. Until it is `finished` only names count, since a killed writer's files have grown."""
    with suppress(OSError):
        entries = {
            name: (status.st_size, status.st_mtime_ns) if finished and not is_folder else None
            for name, is_folder, status in _entries(folder)
            # All that we put at the top is private, so anything else was added while we were at work.
            if "/" in name or not status.st_mode & OTHERS
        }
        # The standard encoder, unlike msgspec's, keeps the undecodable bytes of a file name.
        write_private(folder / INVENTORY, json.dumps({"name": folder.name, "entries": entries}).encode())


def is_untouched(folder: Path) -> bool:
    """Return whether the folder is ours, and was not renamed, linked, added to or edited since its inventory."""
    try:
        inventory = msgspec.convert(json.loads((folder / INVENTORY).read_bytes()), _Inventory)
        return (
            not folder.is_symlink()
            and inventory.name == folder.name
            and all(_is_listed(name, status, inventory) for name, _, status in _entries(folder))
        )
    except (OSError, ValueError, msgspec.ValidationError):
        return False


def remove_if_untouched(folder: Path) -> bool:
    """Delete the folder unless the user has made it theirs. Return whether it is gone."""
    if is_untouched(folder):
        shutil.rmtree(folder, ignore_errors=True)
    return not os.path.lexists(folder)


def _is_listed(name: str, status: os.stat_result, inventory: _Inventory) -> bool:
    if name not in inventory.entries:
        return False
    listed = inventory.entries[name]
    return listed is None or (status.st_size == listed[0] and status.st_mtime_ns <= listed[1])


def _entries(folder: Path, prefix: str = "") -> Iterator[tuple[str, bool, os.stat_result]]:
    """Yield each entry's relative name, whether it is a folder, and its status. Links are not followed."""
    with os.scandir(folder) as found:
        for entry in found:
            if (name := prefix + entry.name) != INVENTORY:
                is_folder = entry.is_dir(follow_symlinks=False)
                yield name, is_folder, entry.stat(follow_symlinks=False)
                if is_folder:
                    yield from _entries(Path(entry), f"{name}/")
