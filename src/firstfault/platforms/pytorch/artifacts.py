"""Read PyTorch's flight-recorder dumps, one for each rank, for `explain`."""

from collections.abc import Sequence
from pathlib import Path

from firstfault.model.event import Findings

_PICKLE, _JSON = b"\x80", b"{"


def claims(name: str, head: bytes) -> bool:
    if head.startswith(_PICKLE):
        return b"pg_config" in head or (b"entries" in head and b"profiling_name" in head)
    return (
        head.startswith(_JSON) and b'"entries"' in head and (b'"collective_seq_id"' in head or b'"pg_config"' in head)
    )


def read(paths: Sequence[Path]) -> Findings:
    from firstfault.platforms.pytorch.flight.stuck import examine

    return examine(paths)
