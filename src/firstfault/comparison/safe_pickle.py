"""Load a pickle as plain data, without importing or calling anything that it names."""

import pickle
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import IO, Any

from firstfault.model.errors import InputError


class Inert:
    """Stands for an object of a class that is not known, and keeps what it would have been built from."""

    name = ""
    arguments: tuple[Any, ...]
    state: Any
    items: dict[Any, Any]

    def __new__(cls, *arguments: Any, **named: Any) -> "Inert":
        self = super().__new__(cls)
        self.arguments, self.state, self.items = arguments, None, dict(named)
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, value: Any) -> None:
        self.items[len(self.items)] = value


_PLAIN_DATA: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _encoding: text.encode("latin-1"),  # how protocol 2 spells bytes
    "builtins.complex": complex,
    "__builtin__.complex": complex,
}


def load(
    file: IO[bytes],
    what: str,
    known: Mapping[str, Callable[..., Any]] | None = None,
    persistent: Callable[[Any], Any] | None = None,
) -> Any:
    """The next pickle in `file`. `known` gives stand-ins for some "module.name"s; the rest become `Inert` classes."""
    stand_ins = {**_PLAIN_DATA, **(known or {})}

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if stand_in := stand_ins.get(f"{module}.{name}"):
                return lambda *arguments: stand_in(*arguments)  # a fresh function, as a pickle can set attributes
            return type("Inert", (Inert,), {"name": f"{module}.{name}"})

        def persistent_load(self, pid: Any) -> Any:
            return persistent(pid) if persistent else super().persistent_load(pid)

    try:
        return Unpickler(file).load()
    except Exception as error:  # damaged pickles fail in any way at all
        raise InputError(f"{what} holds a damaged pickle: {error}") from error
