"""Read one process's tables of collectives. The rows mirror native/recorder/record/collectives.c."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from firstfault.runfolder.recording import AtSite, Identity
from firstfault.runfolder.tables import DamagedRecording, RecorderTable, Row, newest_rows, text_at

GROUPS, CALLS, CHANNELS, SITES = TABLES = ("groups", "collectives", "channels", "collective-sites")


class GroupRow(Struct):
    time: int
    count: int
    history: int
    lines: int
    size: int
    position: int
    inside: int
    doubtful: int
    world: str | None
    name: str | None
    members: str | None
    backend: str | None
    latest: int = 0


class CallRow(AtSite, kw_only=True):
    time: int
    number: int
    signature: int
    history: int
    elements: int
    shape: tuple[int, ...]
    dimensions: int
    group: int
    direction: int
    peer: int
    tag: int
    thread: int
    operation: str | None
    type: str | None
    detail: str | None


class ChannelRow(Struct):
    count: int
    group: int
    direction: int
    peer: int


class SiteRow(Struct):
    count: int
    group: int
    operation: str | None
    file: str | None
    line: int


class CollectiveTables:
    """Keeps no table in memory: a job may have thousands of ranks. Methods may raise DamagedRecording."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._texts: dict[int, str | None] = {0: None}

    def _text(self, start: int) -> str | None:
        if start not in self._texts:
            self._texts[start] = text_at(f"{self._folder}/text", start)
        return self._texts[start]

    def rows(self, name: str, kind: type[Row]) -> list[Row]:
        return RecorderTable(Path(self._folder, name)).rows(kind, self._text)

    def identity(self) -> Identity:
        if not (rows := self.rows("process", Identity)):
            raise DamagedRecording("it was never written, as when the disk is full")
        return rows[0]

    def newest_calls(self) -> Iterator[CallRow]:
        return newest_rows(f"{self._folder}/{CALLS}", CallRow, self._text)


def folders_with_groups(run_folder: Path) -> list[str]:
    try:
        folders = sorted(entry.path for entry in os.scandir(run_folder / "processes"))
    except OSError:
        return []
    return [folder for folder in folders if os.path.exists(f"{folder}/{GROUPS}")]  # noqa: PTH110
