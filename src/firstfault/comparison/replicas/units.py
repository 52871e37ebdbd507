"""Group result files by work unit."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from firstfault.comparison.records.seti import work_unit_of
from firstfault.comparison.result_file import without_compression
from firstfault.comparison.wrong_set import spread

Agree = Callable[[Path, Path], bool]
_Parts = tuple[str, ...]

# A replica's number or name at the end of a name. BOINC adds more after it: UNIT_2_r1804289383_0.
_ENDING = re.compile(r"(_\d+_r\d+_\d+|[_.-][^_.-]+)$")
_BEGINNING = re.compile(r"^[^_.-]+[_.-]")
_SUFFIX = re.compile(r"\.[A-Za-z]\w*$")
_UNITS_TRIED, _REPLICAS_TRIED = 8, 4


@dataclass(frozen=True)
class Grouping:
    units: dict[str, list[Path]]
    rule: str  # in words, after "grouped"
    guessed: bool = False


def grouped(results: Sequence[Path], pattern: re.Pattern[str] | None, agree: Agree) -> Grouping:
    """By the pattern, by the unit that the files name, or else by whichever reading of their paths agrees best."""
    if pattern:
        found = {path: match for path in results if (match := pattern.search(path.as_posix()))}
        return Grouping(_by({path: match[min(pattern.groups, 1)] or "" for path, match in found.items()}), "by --unit")
    stated = {path: unit for path in results if (unit := work_unit_of(path))}
    if 2 * len(stated) > len(results):
        return Grouping(_by(_with_namesakes(stated, results)), "by the work unit in their headers")
    parts = _parts(results)
    readings = [
        Grouping(_by({path: "/".join(filter(None, key(parts[path]))) or "all" for path in results}), rule, True)
        for rule, key in _readings(max(map(len, parts.values())))
    ]
    return max(readings, key=lambda reading: _agreement(reading, agree))


def _by(keys: dict[Path, str]) -> dict[str, list[Path]]:
    units = defaultdict(list)
    for path, key in keys.items():
        units[key].append(path)
    return dict(units)


def _with_namesakes(stated: dict[Path, str], results: Sequence[Path]) -> dict[Path, str]:
    """A result that lost its header, as an empty one has, still belongs to the unit that its path names."""
    units = set(stated.values())
    named = {
        path: stated.get(path) or next((name for name in _names_in(path) if name in units), None) for path in results
    }
    return {path: unit for path, unit in named.items() if unit}


def _names_in(path: Path) -> Iterator[str]:
    for name in (_SUFFIX.sub("", path.name), path.name, path.parent.name):
        yield from (name, _ENDING.sub("", name))


def _parts(results: Sequence[Path]) -> dict[Path, _Parts]:
    """Each path below the folder that they share, without its suffix."""
    whole = {path: without_compression(path).absolute().parts for path in results}
    shared = len(Path(os.path.commonpath([path.absolute().parent for path in results])).parts)
    return {path: (*parts[shared:-1], _SUFFIX.sub("", parts[-1])) for path, parts in whole.items()}


def _readings(depth: int) -> Iterator[tuple[str, Callable[[_Parts], _Parts]]]:
    """List the candidate groupings, likeliest first. Each drops the part of a path that tells replicas apart."""

    def without(piece: re.Pattern[str], level: int) -> Callable[[_Parts], _Parts]:
        return lambda parts: tuple(
            piece.sub("", part) if level in (at, at - len(parts)) else part for at, part in enumerate(parts)
        )

    whole = re.compile(".+", re.DOTALL)
    yield "by their names, without the last part", without(_ENDING, -1)
    for level in range(depth - 1):
        yield "by their folders' names, without the last part", without(_ENDING, level)
        yield "by having the same name in different folders", without(whole, level)
    yield "by their names, without the first part", without(_BEGINNING, -1)
    yield "by their folders", without(whole, -1)


def _agreement(grouping: Grouping, agree: Agree) -> float:
    """The share of pairs that agree in a sample of the units, lessened by the results that are left alone."""
    units = [paths for paths in grouping.units.values() if len(paths) > 1]
    pairs = [
        (paths[0], paths[1 + other])
        for paths in (units[at] for at in spread(len(units), _UNITS_TRIED))
        for other in spread(len(paths) - 1, _REPLICAS_TRIED)
    ]
    if not pairs:
        return -1
    covered = sum(map(len, units)) / sum(map(len, grouping.units.values()))
    return covered * sum(agree(*pair) for pair in pairs) / len(pairs)
