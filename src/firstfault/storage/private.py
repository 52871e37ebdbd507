"""Create folders and files that only their owner can read, whatever the umask.

The umask itself is never changed: the watched program would inherit it, and so would a caller's other threads.
Files directly in an output folder are private too, since a folder that is another user's, such as a mounted volume,
keeps its permissions.
"""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

OTHERS = stat.S_IRWXG | stat.S_IRWXO


def make_private_folder(folder: Path, *, exist_ok: bool = True) -> None:
    """Create the folder, or close an existing one to others. Missing parents get the usual permissions."""
    folder.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=exist_ok)
    make_private(folder)


def make_output_folder(folder: Path) -> bool:
    """Create a private folder that the user named. Return False, and change nothing, if it exists and is not empty."""
    if folder.is_dir() and any(folder.iterdir()):
        return False
    make_private_folder(folder)
    return True


def make_private(path: Path) -> None:
    """Take away the group's and others' access, where the owner and the file system allow it."""
    with suppress(OSError):
        mode = path.stat().st_mode
        # The set-group-ID bit stays: a cluster's quotas may depend on it.
        path.chmod(stat.S_IMODE(mode) & ~OTHERS | (stat.S_IRWXU if stat.S_ISDIR(mode) else 0))


def is_private(path: Path) -> bool:
    return not path.lstat().st_mode & OTHERS


def open_private(path: Path, mode: Literal["wb", "ab"] = "wb") -> BinaryIO:
    """Open a file for writing. A new one is private, and an existing one keeps its permissions."""
    return open(path, mode, opener=private_opener)


def write_private(path: Path, content: bytes) -> None:
    with open_private(path) as file:
        file.write(content)


def private_opener(path: str, flags: int) -> int:
    """The `opener` for the built-in `open`."""
    return os.open(path, flags, stat.S_IRUSR | stat.S_IWUSR)
