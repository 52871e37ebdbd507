"""Warn when two ranks overwrite the same file."""

import re
from collections import defaultdict

from firstfault.model.fault import Note
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.process_tree import Tree

# Files that every rank is meant to write: the kernel's, caches, locks and markers.
_MEANT_TO_BE_SHARED = re.compile(
    r"^/(dev|proc|sys|run|memfd:)\b|/(\.?caches?|__pycache__|\.triton|\.nv|\.cupy|torchinductor_[^/]*|[^/]*[_-]cache)/"
    r"|([/._-]lock(file)?|\.lck|\.pid|\.done)$",
    re.IGNORECASE,
)
_MOST_FILES = 3
_MOST_RANKS = 8


def overwritten_by_two_ranks(run: SavedRun, tree: Tree) -> list[Note]:
    # With the inode, since one path on two machines may be two files.
    writers: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
    for entry in tree.overwrites:
        if entry.rank is not None:
            writers[entry.text, entry.number].add(entry.rank)
    # What is below the working folder is judged by its own name, wherever that folder is.
    named = ((path.removeprefix(f"{run.cwd}/"), ranks) for (path, _), ranks in writers.items() if len(ranks) > 1)
    shared = {path: ranks for path, ranks in named if not _MEANT_TO_BE_SHARED.search(_rooted(path))}
    notes = [
        Note(f"ranks {_listed(ranks)} each overwrote {path}: write it from one rank, or put the rank in its name")
        for path, ranks in list(shared.items())[:_MOST_FILES]
    ]
    if len(shared) > _MOST_FILES:
        notes.append(Note(f"and so with {len(shared) - _MOST_FILES:,} more of the job's files"))
    return notes


def _rooted(path: str) -> str:
    return path if path.startswith("/") else f"./{path}"


def _listed(ranks: set[int]) -> str:
    *most, last = map(str, sorted(ranks))
    if len(ranks) > _MOST_RANKS:
        most, last = most[:_MOST_RANKS], f"{len(ranks) - _MOST_RANKS:,} more"
    return f"{', '.join(most)} and {last}"
