"""Read the recorder's journal of process starts and exits. The format is in native/recorder/process/journal.c."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

SHELLS = ("sh", "bash", "dash", "zsh", "ash", "ksh", "csh", "tcsh")


class Entry(NamedTuple):
    time: float  # Unix seconds
    pid: int
    parent: int
    rank: int | None  # of the process that wrote the entry
    number: int
    text: str
    detail: str

    @property
    def name(self) -> str:
        return PurePosixPath(self.text).name


def _journal(name: str) -> "cached_property[list[Entry]]":
    return cached_property(lambda tree: tree._read(name))


class Tree:
    # The programs that the recorder arrived in, by name. For Python, `detail` has the first of its arguments.
    starts = _journal("starts")
    # Those that it could not follow into: the obstacle's number, the name, and a shell's command.
    unhooked = _journal("unhooked")
    # Children that a signal ended: its number, and the name of the parent.
    deaths = _journal("deaths")
    # Children that exited with an error: the status, and the name of the parent.
    exits = _journal("exits")
    # Processes that another of the job told to end, and the signal. A `pid` of 0 is some process group.
    kills = _journal("kills")
    # From startup/at_exit.py: whether a framework was imported, and an unhandled exception and its traceback.
    python_exits = _journal("python")
    # Files that a rank truncated: the inode and the path.
    overwrites = _journal("overwrites")

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def last_start(self) -> dict[int, float]:
        """When the recorder last arrived in each process."""
        return {entry.pid: entry.time for entry in self.starts}

    @cached_property
    def last_child_start(self) -> dict[int, float]:
        return {entry.parent: entry.time for entry in self.starts}

    @cached_property
    def device_users(self) -> set[int]:
        """The processes that touched a GPU API."""
        pids = (path.name.partition("-")[0] for path in self._folder.glob("processes/*-*"))
        return {int(pid) for pid in pids if pid.isdecimal()}

    @cached_property
    def pids(self) -> set[int]:
        return self.device_users | {entry.pid for entry in self.starts + self.unhooked + self.deaths}

    def _read(self, journal: str) -> list[Entry]:
        try:
            fields = (self._folder / f"tree.{journal}").read_bytes().split(b"\0")
        except OSError:
            return []
        entries = []
        for head, text, detail in zip(fields[0::3], fields[1::3], fields[2::3], strict=False):
            with suppress(ValueError):  # cut short by a full disk
                time, pid, parent, rank, number = map(int, head.split())
                texts = os.fsdecode(text), os.fsdecode(detail)
                entries.append(Entry(time / 1e9, pid, parent, rank - 1 if rank else None, number, *texts))
        return entries
