"""Format a launch's arguments from its parameter bytes and the types in the kernel's name."""

import struct

from firstfault.model.fault import Argument
from firstfault.platforms.cuda.demangle import parameter_types
from firstfault.platforms.cuda.dump.result import Parameter

_NUMBER_FORMATS = {
    "bool": "?",
    "float": "f",
    "double": "d",
    "__half": "e",
    "c10::Half": "e",
    **dict.fromkeys(["char", "signed char"], "b"),
    **dict.fromkeys(["long", "long long"], "q"),
    **dict.fromkeys(["unsigned long", "unsigned long long"], "Q"),
    "short": "h",
    "int": "i",
    "unsigned char": "B",
    "unsigned short": "H",
    "unsigned int": "I",
}
_LOWEST_ADDRESS, _HIGHEST_ADDRESS = 1 << 32, 1 << 57
_MOST_BYTES_SHOWN = 32


def looks_like_address(value: int) -> bool:
    return _LOWEST_ADDRESS <= value < _HIGHEST_ADDRESS


def declared_types(symbol: str | None, layout: list[Parameter]) -> list[str | None]:
    types = parameter_types(symbol) if symbol else None
    return [*types] if types is not None and len(types) == len(layout) else [None] * len(layout)


def describe_arguments(symbol: str | None, layout: list[Parameter], parameters: bytes) -> list[Argument]:
    return [
        Argument(index=index, value=_value(parameters[each.offset : each.offset + each.size], declared))
        for index, (each, declared) in enumerate(zip(layout, declared_types(symbol, layout), strict=True))
        if each.offset + each.size <= len(parameters)
    ]


def _value(raw: bytes, declared: str | None) -> str:
    number = int.from_bytes(raw, "little")
    if declared and declared.endswith("*"):
        return f"{number:#x}" if number else "null"
    code = _NUMBER_FORMATS.get(declared or "")
    if code and struct.calcsize(f"<{code}") == len(raw):
        (value,) = struct.unpack(f"<{code}", raw)
        return f"{value:g}" if isinstance(value, float) else str(value).lower()
    if len(raw) in (1, 2, 4, 8):
        return str(number) if number < 1 << 24 else f"{number:#x}"  # a larger one may be a float or an address
    if len(raw) % 8 or len(raw) > _MOST_BYTES_SHOWN:
        return f"{{{len(raw):,} bytes}}"
    return "{" + ", ".join(f"{word:#x}" for (word,) in struct.iter_unpack("<Q", raw)) + "}"
