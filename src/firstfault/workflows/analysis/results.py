"""Set up `compare`'s file readers, with those of every platform."""

from collections.abc import Sequence

from firstfault.comparison import Reading
from firstfault.comparison.number_types import dtype_named
from firstfault.comparison.readers.files import PlatformReader
from firstfault.model.errors import InputError
from firstfault.platforms import registry


def result_readers() -> list[PlatformReader]:
    return [platform.results() for platform in registry.PLATFORMS if platform.results]


def reading(dtype: str | None, shape: Sequence[int] | None) -> Reading:
    if shape is not None and dtype is None:
        raise InputError("--shape describes raw binary, so it needs --dtype too")
    return Reading(
        None if dtype is None else dtype_named(dtype),
        None if shape is None else tuple(map(int, shape)),
        result_readers(),
    )
