"""Finds where the rare patterns match in a block, with little work in Python however often one of them does.

The block is searched once, stopping at each line that matches. A pattern that matches many lines of a block is muted
from then on, and gets a search of its own: for the signature's exact pattern, in a copy of the block from which the
phrases that its `unless` rejects are blanked. Healthy lines that set off a trigger then cost no Python at all.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from firstfault.logs.blocks import Block
from firstfault.logs.catalogue import Catalogue, Patterns

Matches = list[tuple[int, int]]  # where each ends, and its signature's index
_OVERLAP = 1024  # the longest match that may straddle two blocks
_FLOOD = 100  # lines of one pattern in one block
_STRIDE = 4096  # past a match, where its line has no end in sight
_MOST_PHRASES = 8  # of one pattern


class Sweep(NamedTuple):
    found: Matches
    floods: set[int]  # the muted patterns that match in this block, and those that should be muted


def sweep(patterns: Patterns, block: Block, muted: frozenset[int]) -> Sweep:
    """Search a block for the patterns that are not muted. Any thread may call it, with patterns of its own."""
    data, start = block.data, max(block.start - _OVERLAP, 0)
    found: Matches = []
    silent, lines = set(muted), Counter[int]()
    floods: set[int] = set()
    while start < block.end and (stop := patterns.next_match(data, start, block.end, silent, floods)) is not None:
        # A line can be a megabyte of progress bars, so it is taken a part at a time.
        line_start = max(data.rfind(b"\n", start, stop - 1) + 1, start, stop - _OVERLAP)
        start = data.find(b"\n", stop - 1, min(stop + _STRIDE, block.end)) + 1 or stop
        for end, index in patterns.find(data, line_start, min(max(start, stop + 1), block.end)):
            found.append((end, index))
            lines[index] += 1
            if lines[index] >= _FLOOD:
                silent.add(index)
    return Sweep(found, floods)


class Floods:
    """The muted patterns of one job."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self.muted: frozenset[int] = frozenset()
        self._harmless: defaultdict[int, list[bytes]] = defaultdict(list)

    def matches(self, block: Block, swept: Sweep) -> Matches:
        """Return all of a block's matches that may matter."""
        self.muted |= swept.floods
        return list({*swept.found, *(match for index in swept.floods for match in self._search(index, block))})

    def _search(self, index: int, block: Block) -> Matches:
        exact, trigger = self._catalogue.searches_for(index)
        data, start, phrases = block.data, max(block.start - _OVERLAP, 0), self._harmless[index]
        for phrase in phrases:
            data = data.replace(phrase, b" " * len(phrase))
        while (first := exact.find(data, start, block.end)) and len(phrases) < _MOST_PHRASES:
            stop = first[0][0]
            above, below = data[max(stop - _OVERLAP, 0) : stop - 1], data[stop - 1 : stop + _OVERLAP]
            line = above.rpartition(b"\n")[2] + below.partition(b"\n")[0]
            if not (phrase := self._catalogue.harmless_phrase(index, line)):
                break
            phrases.append(phrase)
            data = data.replace(phrase, b" " * len(phrase))
        if not first or index not in self._catalogue.sampled:
            return first and trigger.find(data, start, block.end)
        return first + (trigger.find(data, start, block.end)[-_FLOOD:] if block.is_last else [])
