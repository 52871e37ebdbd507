"""Reads the figures in PyTorch's out-of-memory error, which say what kind of shortage it is."""

import re

from firstfault.logs.job import Hit

_SIZE = r"(\d+(?:\.\d+)? (?:bytes|[KMG]iB))"
_UNITS = {"bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_FIGURES = {
    "asked": rf"Tried to allocate {_SIZE}",
    "total": rf"total capaci?ty of {_SIZE}|{_SIZE} total capacity",
    "free": rf"{_SIZE} (?:is )?free",
    "allocated": rf"{_SIZE} (?:is allocated by PyTorch|already allocated)",
    "unallocated": rf"{_SIZE} is reserved by PyTorch but unallocated",
    "reserved": rf"{_SIZE} reserved in total",
}
_LARGEST_XPU_ALLOCATION = 4 << 30


def classify(hit: Hit) -> None:
    """Add the kind that signatures/remedies.toml gives advice for."""
    found = ((name, re.search(pattern, hit.line.text)) for name, pattern in _FIGURES.items())
    sizes = {name: _bytes(match[match.lastindex or 0]) for name, match in found if match}
    if not hit.event or not {"asked", "total"} <= sizes.keys():
        return
    asked, total, allocated = sizes["asked"], sizes["total"], sizes.get("allocated")
    idle = sizes.get("unallocated", max(sizes.get("reserved", 0) - (allocated or 0), 0))
    if asked > total:
        hit.event.rule_kinds |= {"huge-request"}
    elif allocated is None:
        return
    elif "XPU" in hit.line.text and _LARGEST_XPU_ALLOCATION <= asked < total - allocated - idle:
        hit.event.rule_kinds |= {"over-allocation-limit"}
    elif "free" in sizes and allocated + idle + sizes["free"] < 0.6 * total:
        hit.event.rule_kinds |= {"held-by-others"}
    elif idle > max(asked, 0.05 * total):
        hit.event.rule_kinds |= {"fragmented"}


def _bytes(size: str) -> float:
    number, unit = size.split()
    return float(number) * _UNITS[unit]
