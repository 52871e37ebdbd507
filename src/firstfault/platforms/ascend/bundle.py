"""Index the kernel, graph and dump files that came with the logs."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from firstfault.model.errors import InputError
from firstfault.platforms.ascend.files import dump_name, graph
from firstfault.platforms.ascend.files.dump_name import DumpName
from firstfault.platforms.ascend.files.graph import Graph, Node

_ENTRY_SUFFIX = re.compile(r"__kernel\d+$|_mix_ai[cv]$")
_TILING_KEY = re.compile(r"_\d+$")


class Bundle:
    def __init__(self, names: Mapping[Path, str]) -> None:
        """`names` has what the report calls each file, which for an unpacked one is not its path."""
        self._names = names
        self._by_name = {path.name: path for path in reversed(list(names))}

    def name(self, path: Path) -> str:
        return self._names.get(path, str(path))

    def problem(self, path: Path, error: InputError | OSError) -> str:
        text = f"{path} cannot be read: {error.strerror}" if isinstance(error, OSError) else str(error)
        return text.replace(str(path), self.name(path))

    def kernel_file(self, kernel: str | None, tiling_key: int | None, suffix: str) -> Path | None:
        names = (stem + suffix for stem in stems(kernel, tiling_key))
        return next((self._by_name[name] for name in names if name in self._by_name), None)

    @cached_property
    def dumps(self) -> dict[Path, DumpName]:
        """In order of time."""
        renamed = {path.parent: dump_name.original_names(path.parent) for path in self._named(dump_name.RENAMED)}
        names = {path: renamed.get(path.parent, {}).get(path.name, path.name) for path in self._names}
        found = [(path, parsed) for path, name in names.items() if (parsed := dump_name.parse(name))]
        return dict(sorted(found, key=lambda entry: entry[1].time))

    @cached_property
    def graphs(self) -> list[Graph]:
        """The last built first."""
        found = [(int(match[1]), path) for path in self._names if (match := graph.NAME.fullmatch(path.name))]
        return [Graph(path) for _, path in sorted(found, reverse=True)]

    def node(self, name: str | None) -> tuple[Graph, Node] | None:
        return next(((graph, node) for graph in self.graphs if name and (node := graph.node(name))), None)

    def _named(self, name: str) -> list[Path]:
        return [path for path in self._names if path.name == name]


def stems(kernel: str | None, tiling_key: int | None) -> list[str]:
    """What a kernel's files and symbols may be called, the most exact first."""
    if kernel is None:
        return []
    entry = _ENTRY_SUFFIX.sub("", kernel)
    keyed = [] if tiling_key is None else [f"{kernel}_{tiling_key}", f"{entry}_{tiling_key}"]
    return [*keyed, kernel, entry, *([] if kernel.startswith("te_") else [_TILING_KEY.sub("", entry)])]
