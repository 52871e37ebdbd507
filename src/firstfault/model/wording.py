"""Format counts, sizes, durations and kernel names for a verdict's text."""

import re
from collections.abc import Iterable

_MOST_RUNS = 6  # of consecutive ranks in a list
_UNITS = ("KiB", "MiB", "GiB", "TiB", "PiB", "EiB")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 launch`, `1,204 launches`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def rounded_size(size: int) -> str:
    """`512 bytes`, `1.5 MiB`, `4 GiB`."""
    if size < 1024:
        return counted(size, "byte")
    power = min((size.bit_length() - 1) // 10, len(_UNITS))
    return f"{size / 1024**power:.1f}".removesuffix(".0") + f" {_UNITS[power - 1]}"


def triple(values: tuple[int, int, int]) -> str:
    """`(273,0,0)`."""
    return "({},{},{})".format(*values)


def duration(seconds: float) -> str:
    """`0.4 s`, `75 s`, `12 min`, `9.5 h`."""
    value, unit = (
        (seconds, "s") if seconds < 120 else (seconds / 60, "min") if seconds < 7200 else (seconds / 3600, "h")
    )
    return f"{value:,.0f} {unit}" if value >= 10 else f"{value:.2g} {unit}" if value >= 0.1 else "under 0.1 s"


def bare_kernel_name(kernel: str | None) -> str | None:
    """`void ns::scale<float>(float*)` is `scale`."""
    if kernel is None:
        return None
    words = re.split(r"[<(]", kernel.replace("(anonymous namespace)", ""))[0].split()
    return words[-1].rpartition("::")[2] if words else ""


def first_few(names: Iterable[str], most: int) -> str:
    """`a, b, c and 4 more`, with each name once."""
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:most]) + (f" and {len(distinct) - most:,} more" if len(distinct) > most else "")


def wrap_hint(offset: int, size: int) -> str:
    """Return a clause for an offset from a buffer that 32-bit arithmetic would explain, or else nothing."""
    spans = [2**32 * element for element in (1, 2, 4, 8, 16)]
    if offset < -(2**30) and any(0 <= offset + span < size for span in spans):
        return ", as when a 32-bit offset wraps"
    if offset > 2**30 and any(-size <= offset - span < 0 for span in spans):
        return ", as when a negative 32-bit index is read as unsigned"
    return ""


def rank_list(ranks: Iterable[int]) -> str:
    """`rank 3`, `ranks 0-2, 4-7`, or nothing."""
    ordered = sorted(ranks)
    runs: list[list[int]] = []
    for rank in ordered:
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    if len(runs) > _MOST_RUNS:
        return f"{len(ordered):,} ranks"
    listed = ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)
    return f"{'rank' if len(ordered) == 1 else 'ranks'} {listed}" if ordered else ""
