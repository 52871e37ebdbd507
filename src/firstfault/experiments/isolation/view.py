"""The base class of a rerun's view of the files. It isolates nothing, and serves for `--writable /`."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import Popen
from typing import Any

KERNEL_FOLDERS = (Path("/dev"), Path("/proc"), Path("/sys"))  # never covered
_MOST_LINKS = 40

Spawn = Callable[..., Popen[Any]]


class Unsuitable(Exception):
    """This mechanism does not work on this machine, or for this program, for the reason given."""


def start_from_thread(enter: Callable[[], None], popen: Spawn) -> Popen[bytes]:
    """Have a new thread enter the view, so that its child inherits that. It is quicker than a full fork of Python."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(enter).result()
        return thread.submit(popen).result()


class View:
    # A run that failed and printed one of these errors may have failed because of the mechanism.
    suspect_errors: Sequence[int] = ()

    def __init__(self, folder: Path, cwd: Path, shared: Sequence[Path]) -> None:
        """Changes are kept in `folder`, except those within the `shared` paths, which are real."""
        self.folder, self.cwd, self.shared = folder, cwd, shared

    def enter(self) -> None:
        """Move this thread into the view, for good."""

    def start(self, popen: Spawn) -> Popen[bytes]:
        """Start a process in the view, by calling `popen` with any further arguments that this needs."""
        return popen()

    def is_unchanged(self) -> bool:
        """Whether it is as good as new, and so may serve another rerun."""
        return True

    def command(self, command: Sequence[str], environment: Mapping[str, str]) -> list[str]:
        return list(command)

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return what must be added to the environment."""
        return {}

    def check(self, *, failed: bool) -> None:
        """Raise Unsuitable if the run that has just ended cannot be trusted."""

    def close(self) -> None:
        """Release all but the folder."""

    def uppers(self) -> Mapping[Path, Path]:
        """Map each covered folder to the one that holds its changes."""
        return {}

    def is_shared(self, path: Path) -> bool:
        """The working folder is covered even if it lies in /dev/shm."""
        return any(map(path.is_relative_to, self.shared)) or (
            any(map(path.is_relative_to, KERNEL_FOLDERS)) and not path.is_relative_to(self.cwd_in_memory or os.devnull)
        )

    @property
    def cwd_in_memory(self) -> Path | None:
        return self.cwd if self.cwd.is_relative_to("/dev/shm") else None

    def link_target(self, path: Path) -> str | None:
        """Return where a symbolic link points, as the rerun sees it."""
        kept = self._kept(path)
        found = kept if os.path.lexists(kept) else path
        return str(found.readlink()) if found.is_symlink() else None

    def written(self, path: Path) -> Path:
        """Return where we can read what was written to the absolute `path`. Nothing is there if nothing was."""
        resolved, todo, links = Path("/"), list(reversed(path.parts[1:])), 0
        while todo:
            entry = todo.pop()
            if entry == "..":
                resolved = resolved.parent
            elif links < _MOST_LINKS and (target := self.link_target(resolved / entry)):
                todo += reversed((resolved / target).parts[1:])
                resolved, links = Path("/"), links + 1
            else:
                resolved /= entry
        return self._kept(resolved)

    def _kept(self, path: Path) -> Path:
        covering = [] if self.is_shared(path) else [folder for folder in self.uppers() if path.is_relative_to(folder)]
        innermost = max(covering, key=lambda folder: len(folder.parts), default=None)
        return path if innermost is None else self.uppers()[innermost] / path.relative_to(innermost)
