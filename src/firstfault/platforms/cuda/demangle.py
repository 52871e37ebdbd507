"""Demangle C++ kernel names, and extract their short names and parameter types."""

import ctypes
import re
import subprocess
from functools import cache, lru_cache

_CXX_RUNTIMES = ("libstdc++.so.6", "libc++abi.so.1", "libc++abi.dylib")
_ANONYMOUS = "(anonymous namespace)"
_BRACKETS = re.compile(r"operator(?:[<>]{1,2}|,)|->|(?P<bracket>[<>(){}\[\],])")
_LONGEST_FOR_RUNTIME = 1024  # GNU's refuses a longer symbol, and CUTLASS and PyTorch have some
_LENGTH = re.compile(r"[LN]*([0-9]{1,4})")


@lru_cache(maxsize=1024)
def demangle(symbol: str) -> str:
    """The whole signature. A name that isn't C++, or that nothing here can read, comes back as it is."""
    if not symbol.startswith("_Z"):
        return symbol
    return _by_runtime(symbol) or (len(symbol) > _LONGEST_FOR_RUNTIME and _by_binutils(symbol)) or symbol


def _by_runtime(symbol: str) -> str | None:
    if (runtime := _runtime()) is None:
        return None
    function = runtime["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    pointer = function(symbol.encode(errors="replace"), None, None, None)
    if not pointer:
        return None
    try:
        return ctypes.string_at(pointer).decode(errors="replace")
    finally:
        runtime.free(ctypes.c_void_p(pointer))


def _by_binutils(symbol: str) -> str | None:
    try:
        done = subprocess.run(
            ["c++filt", "--no-recurse-limit"], input=symbol, capture_output=True, text=True, timeout=5
        )
    except (OSError, UnicodeError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() if done.returncode == 0 else None


def short_name(name: str) -> str:
    """The bare function name, for headlines: no return type, scope, template arguments or parameters.

    The name may be mangled or not.
    """
    signature = demangle(name)
    if signature.startswith("_Z"):
        return _last_identifier(signature)
    outline = "".join(text for text, depth in _pieces(signature.replace(_ANONYMOUS, "")) if depth == 0)
    words = outline.removesuffix(" const").split()
    return (words[-1].rpartition("::")[2] if words else "") or name


def parameter_types(name: str) -> list[str] | None:
    """The types in a function's signature, or None for a name that has none, as with `extern "C"`."""
    types: list[str] | None = None
    inside = False
    for text, depth in _pieces(demangle(name).replace(_ANONYMOUS, "{anonymous}")):
        if depth == 1 and text in "()" and text:
            inside = text == "("
            types = [""] if inside else types
        elif inside and types is not None:
            if depth == 1 and text == ",":
                types.append("")
            else:
                types[-1] += text
    return None if types is None else [each.strip() for each in types if each]


def _pieces(signature: str) -> list[tuple[str, int]]:
    """The text, cut at brackets and commas, with each piece's depth. A bracket counts as inside itself."""
    pieces, depth, start = [], 0, 0
    for mark in (mark for mark in _BRACKETS.finditer(signature) if mark["bracket"]):
        pieces.append((signature[start : mark.start()], depth))
        depth += mark[0] in "<({["
        pieces.append((mark[0], depth))
        depth = max(0, depth - (mark[0] in ">)}]"))
        start = mark.end()
    return [*pieces, (signature[start:], depth)]


def _last_identifier(symbol: str) -> str:
    """The function's own name in a symbol that would not demangle."""
    name, position = symbol, len("_Z")
    while length := _LENGTH.match(symbol, position):
        position = length.end() + int(length[1])
        name = symbol[length.end() : position]
        if not symbol.startswith("_ZN"):
            break
    return name or symbol


@cache
def _runtime() -> ctypes.CDLL | None:
    for name in _CXX_RUNTIMES:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    return None
