"""A process's device allocations, from the lines that the runtime logs at INFO level."""

import re

from msgspec import Struct

_ADDRESS = r"(0x[0-9a-f]{1,16}|[1-9]\d{0,19})"
_MALLOC = re.compile(rf"DevMalloc: ?Succ.*?size=(\d{{1,20}}).*?ptr={_ADDRESS}")
_FREE = re.compile(rf"DevFree:.*?mem={_ADDRESS}")


class Block(Struct):
    start: int
    size: int
    freed: bool = False

    @property
    def end(self) -> int:
        return self.start + self.size


class Allocations:
    def __init__(self) -> None:
        self._blocks: dict[int, Block] = {}

    def __bool__(self) -> bool:
        return bool(self._blocks)

    def absorb(self, line: str) -> None:
        if match := _MALLOC.search(line):
            start = int(match[2], 0)
            self._blocks.pop(start, None)  # keeps the newest last
            self._blocks[start] = Block(start, int(match[1]))
        elif (match := _FREE.search(line)) and (block := self._blocks.get(int(match[1], 0))):
            block.freed = True

    def holding(self, address: int) -> Block | None:
        """The live block at that address, or else the newest freed one."""
        blocks = [block for block in reversed(self._blocks.values()) if block.start <= address < block.end]
        return min(blocks, key=lambda block: block.freed, default=None)
