"""Search a long log's next blocks on other cores, while the scanner examines this one's matches."""

import os
from collections import deque
from collections.abc import Iterator
from itertools import cycle, islice

from firstfault.logs.blocks import Block
from firstfault.logs.catalogue import Patterns

Matches = list[tuple[int, int]]
_OVERLAP = 1024  # the longest match that may straddle two blocks
_WORTH_THREADS = 8  # blocks
_MOST_THREADS = 4
# Each match calls back into Python, so in a flood of them threads only fight over the interpreter.
_FLOOD = 200


def searched(blocks: Iterator[Block], patterns: Patterns) -> Iterator[tuple[Block, Matches]]:
    calm = 0
    for block in blocks:
        found = _search(patterns, block)
        calm = calm + 1 if len(found) < _FLOOD else 0
        yield block, found
        if calm >= _WORTH_THREADS:
            yield from _until_a_flood(blocks, patterns)
            calm = 0


def _search(patterns: Patterns, block: Block) -> Matches:
    return patterns.find(block.data, max(block.start - _OVERLAP, 0), block.end)


def _until_a_flood(blocks: Iterator[Block], patterns: Patterns) -> Iterator[tuple[Block, Matches]]:
    from concurrent.futures import Future, ThreadPoolExecutor

    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    copies = cycle([patterns.copy() for _ in range(2 * threads)])  # one for each block in flight
    pending: deque[tuple[Block, Future[Matches]]] = deque()
    damage, flooded = None, False
    with ThreadPoolExecutor(threads) as pool:
        while True:
            try:
                for block in islice(blocks, 0 if flooded else 2 * threads - len(pending)):
                    pending.append((block, pool.submit(_search, next(copies), block)))
            except Exception as error:  # the blocks before a file's cut-off end still count
                damage = error
            if not pending:
                break
            block, search = pending.popleft()
            flooded |= len(search.result()) >= _FLOOD
            yield block, search.result()
    if damage:
        raise damage
