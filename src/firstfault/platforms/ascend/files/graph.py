"""The Graph Engine's built graph, `ge_proto_*_Build.txt`.

It is protobuf text and can run to hundreds of megabytes, so only the nodes that are asked for are parsed. Strings
escape their line breaks, which makes the indentation a safe guide to where a node begins and ends.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

from msgspec import Struct

from firstfault.platforms.ascend.files.dump_name import flattened
from firstfault.platforms.ascend.files.tensor import Tensor, dtype_named
from firstfault.text_files import is_utf16, open_text

NAME = re.compile(r"ge_proto_(\d+)_(?:graph_\d+_)?Build\.txt")
_NODE_START = re.compile(rb'\n  op \{\r?\n    name: "([^\n]*)"\r?\n')
_NODE_END = b"\n  }"
_FIELD = re.compile(rb"^ *(?:(\w+) \{|(\w+): (.{0,4096}).*|\})", re.MULTILINE)
_INTEGER = re.compile(r"-?\d{1,19}")

_Fields = dict[str, list[Any]]


class Node(Struct, kw_only=True):
    name: str
    type: str
    kernel: str | None
    sources: list[tuple[str, int] | None]  # for each input, the node and output that feed it
    tensors: list[Tensor]


class Graph:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def _text(self) -> Iterator[mmap | bytes]:
        with self.path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as mapped:
            yield open_text(file).read().encode() if is_utf16(mapped[:2]) else mapped

    @cached_property
    def _starts(self) -> dict[str, int]:
        if not self.path.stat().st_size:
            return {}
        with self._text() as text:
            return {flattened(node[1].decode(errors="replace")): node.start() for node in _NODE_START.finditer(text)}

    def node(self, name: str) -> Node | None:
        """By its own name or the one in its dump's file name. None if it is absent or the file ends inside it."""
        start = self._starts.get(flattened(name))
        if start is None:
            return None
        with self._text() as text:
            end = text.find(_NODE_END, start)
            return _node(_parse(text, start, end)["op"][0]) if end >= 0 else None


def _parse(text: mmap | bytes, start: int, end: int) -> _Fields:
    stack: list[_Fields] = [{}]
    for match in _FIELD.finditer(text, start, end):
        opened, name, value = match.groups()
        if opened:
            inner: _Fields = {}
            stack[-1].setdefault(opened.decode(), []).append(inner)
            stack.append(inner)
        elif name:
            stack[-1].setdefault(name.decode(), []).append(value.decode(errors="replace").strip().strip('"'))
        elif len(stack) > 1:
            stack.pop()
    return stack[0]


def _text(fields: _Fields, name: str) -> str:
    return next((value for value in fields.get(name, ()) if isinstance(value, str)), "")


def _blocks(fields: _Fields, name: str) -> list[_Fields]:
    return [value for value in fields.get(name, ()) if isinstance(value, dict)]


def _integers(fields: _Fields, name: str) -> list[int]:
    return [int(value) for value in fields.get(name, ()) if _INTEGER.fullmatch(str(value))]


def _node(fields: _Fields) -> Node:
    kernels = [
        _text(value, "s")
        for attribute in _blocks(fields, "attr")
        if _text(attribute, "key").endswith("_kernelname")
        for value in _blocks(attribute, "value")
    ]
    edges = [str(edge).rpartition(":") for edge in fields.get("input", ())]
    return Node(
        name=_text(fields, "name"),
        type=_text(fields, "type"),
        kernel=next(filter(None, kernels), None),
        # Output -1 is an ordering edge, which carries no data.
        sources=[(name, int(index)) if index.isdecimal() else None for name, _, index in edges if index != "-1"],
        tensors=[
            _tensor(role, index, description)
            for role in ("input", "output")
            for index, description in enumerate(_blocks(fields, f"{role}_desc"))
        ],
    )


def _tensor(role: str, index: int, fields: _Fields) -> Tensor:
    return Tensor(
        role=role,
        index=index,
        dtype=dtype_named(_text(fields, "dtype")),
        layout=_text(fields, "layout") or None,
        shape=tuple(size for shape in _blocks(fields, "shape") for size in _integers(shape, "dim")),
        size=next(iter(_integers(fields, "size")), None),
    )
