"""Calls on every platform so that one's failure costs neither the run nor the others' evidence."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any, TypeVar

from firstfault import platforms
from firstfault.model.errors import InputError

T = TypeVar("T")


def each_platform(module: str, call: Callable[[Any], T], gaps: list[str], *, failure: str) -> Iterator[T]:
    """What `call` returns for each platform's module of that name. `failure` words a gap, given the platform's name."""
    for folder in platforms.folders():
        if (folder / f"{module}.py").exists():
            try:
                yield call(import_module(f"{platforms.__name__}.{folder.name}.{module}"))
            except InputError:
                raise
            except Exception as error:
                gaps.append(f"{failure.format(folder.name)}: {type(error).__name__}: {error}")
