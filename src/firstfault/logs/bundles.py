"""Unpack what will be read of a tar or zip bundle into a scratch folder, within limits."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING

from firstfault.logs.scratch import Scratch
from firstfault.logs.source import HEAD_SIZE, Head, TooLarge, read_head
from firstfault.model.wording import rounded_size
from firstfault.text_files import DamagedFile

if TYPE_CHECKING:
    from firstfault.logs.archives import Member

MOST_FILES = 100_000
ALWAYS_ALLOWED = 512 << 20
MOST_BYTES = 8 << 30
MOST_EXPANSION = 200  # times the bundle's own size
_WORTH_COUNTING = 200  # members
_DEEPEST_PATH, _LONGEST_NAME = 32, 200
_UNPACK_IT = "unpack the logs that you need, and name their folder"


class Allowance:
    """The size and member limits left to one bundle, with the bundles and compressed dumps inside it."""

    def __init__(self, bundle: Path) -> None:
        expanded = MOST_EXPANSION * bundle.stat().st_size
        self._most_written = min(max(expanded, ALWAYS_ALLOWED), MOST_BYTES)
        self._most_passed = max(expanded, MOST_BYTES)
        self._written = self._passed = self._files = 0

    def check_files(self, count: int) -> None:
        if self._files + count > MOST_FILES:
            raise TooLarge(f"it holds more than the limit of {MOST_FILES:,} files", _UNPACK_IT)

    def count_file(self) -> None:
        self.check_files(1)
        self._files += 1

    def check_room(self, size: int) -> None:
        if self._written + size > self._most_written:
            raise TooLarge(f"it unpacks to more than its limit of {rounded_size(self._most_written)}", _UNPACK_IT)

    def counted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.check_room(len(chunk))
            self._written += len(chunk)
            yield chunk

    def give_back(self, size: int) -> None:
        self._written -= size

    def pass_over(self, size: int) -> None:
        self._passed += size
        if self._passed > self._most_passed:
            raise TooLarge(f"its binary files exceed their limit of {rounded_size(self._most_passed)}", _UNPACK_IT)


class Unpacker:
    """Unpacks one bundle. Of a file that will not be read, only the start is written, so that it can be listed."""

    def __init__(self, bundle: Path, head: Head, scratch: Scratch, allowance: Allowance) -> None:
        self.folder = scratch.new_folder()
        self.damage: dict[Path, DamagedFile] = {}  # by unpacked file, or under `folder` for the bundle as a whole
        self._bundle, self._head, self._scratch, self._allowance = bundle, head, scratch, allowance
        self._skipped: dict[int, Path] = {}  # by place in the bundle

    def unpack(self, will_read: Callable[[str, Head], bool], is_read_whole: Callable[[Path], bool]) -> None:
        """`is_read_whole` says that all of a folder is needed, as a saved run's binary files are."""
        for number, member in self._members(self._allowance):
            if number == _WORTH_COUNTING:  # listing is far quicker than writing, so a refusal need not wait
                listed = islice(self._members(Allowance(self._bundle)), number, number + MOST_FILES)
                self._allowance.check_files(sum(1 for _ in listed))
            self._allowance.count_file()
            if member.name and not member.name.endswith("/"):
                target = self._place_for(member.name)
                if not self._write(member, target, will_read):
                    self._skipped[number] = target
        above = {folder for path in self._skipped.values() for folder in path.parents if self._scratch.holds(folder)}
        whole = set(filter(is_read_whole, above))
        if needed := {number: path for number, path in self._skipped.items() if whole.intersection(path.parents)}:
            for number, member in self._members(Allowance(self._bundle)):
                if number in needed:
                    needed[number].unlink()
                    self._write(member, needed[number], lambda _name, _head: True)

    def _members(self, allowance: Allowance) -> Iterator[tuple[int, "Member"]]:
        from firstfault.logs.archives import members

        try:
            yield from enumerate(members(self._bundle, self._head, allowance.pass_over))
        except DamagedFile as error:
            self.damage[self.folder] = error

    def _place_for(self, name: str) -> Path:
        """Return a new path below the folder, whatever the name says and however often it occurs."""
        parts = [part for part in re.split(r"[/\\:\0]", name) if part.strip(".")][-_DEEPEST_PATH:]
        *folders, file = (os.fsdecode(os.fsencode(part)[-_LONGEST_NAME:]) for part in parts or ["unnamed"])
        for copy in count(1):
            path = self.folder.joinpath(f"copy {copy}" if copy > 1 else "", *folders, file)
            if not path.exists() and not any(parent.is_file() for parent in path.parents[: len(folders) + 1]):
                break
        return path

    def _write(self, member: "Member", target: Path, will_read: Callable[[str, Head], bool]) -> bool:
        """Return False if only the file's start was written."""
        try:
            self._scratch.append(target, self._allowance.counted(islice(member.chunks, 1)))
            head = read_head(target)
            if not head.damage and not will_read(target.name, head):
                if not head.compressed and (spare := target.stat().st_size - HEAD_SIZE) > 0:
                    os.truncate(target, HEAD_SIZE)
                    self._allowance.give_back(spare)
                return False
            self._allowance.check_room(member.size - target.stat().st_size)
            self._scratch.append(target, self._allowance.counted(member.chunks))
        except DamagedFile as error:
            self.damage[target] = error
        return True
