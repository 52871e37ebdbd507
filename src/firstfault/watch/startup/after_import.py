"""Call a hook once a library is imported. This runs in the user's interpreter, before the other hooks."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def call(name: str, start: Callable[[], None]) -> None:
    """Call `start` once the module `name` has been executed."""
    if name in sys.modules:
        start()
    else:
        sys.meta_path.insert(0, _Finder(name, start))


class _Finder:
    def __init__(self, name: str, start: Callable[[], None]) -> None:
        self.name, self.start, self.searching = name, start, False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != self.name or self.searching:
            return None
        from importlib.util import find_spec

        self.searching = True
        try:
            spec = find_spec(name)
        finally:
            self.searching = False
        if spec and spec.loader:
            spec.loader = _Loader(spec, self)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for the real loader until the module is executed: programs look for a library long before that."""

    def __init__(self, spec: ModuleSpec, finder: _Finder) -> None:
        self._spec, self._finder = spec, finder
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        if self._finder in sys.meta_path:
            sys.meta_path.remove(self._finder)
            self._finder.start()
