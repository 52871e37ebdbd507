"""Find which lock a source line takes, and which it holds. Python's locks do not record their owners."""

import ast
import linecache
import re
import warnings
from functools import cache
from pathlib import Path

_ACQUIRE = re.compile(r"([\w.\[\]'\"]+)\.(?:acquire|__enter__)\(")
_LONGEST_TEXT = 200
_first_path: dict[tuple[int, int], str] = {}


def describe_line(path: str, line: int) -> tuple[str | None, str | None, tuple[str, ...]]:
    """Return the line's text, the object that it acquires, and the objects of the `with` blocks around it."""
    try:
        if not Path(path).is_file():
            return None, None, ()
        status = Path(path).stat()
    except (OSError, ValueError):
        return None, None, ()
    return _describe(_first_path.setdefault((status.st_dev, status.st_ino), path), line)


@cache
def _describe(path: str, line: int) -> tuple[str | None, str | None, tuple[str, ...]]:
    lines = linecache.getlines(path)
    if not 0 < line <= len(lines):
        return None, None, ()
    text = lines[line - 1].strip()
    called = _ACQUIRE.search(text)
    acquires = ", ".join(_objects_of(text)) or (called[1] if called else None)
    holds: list[str] = []
    depth = _indent(lines[line - 1])
    # By indentation: parsing every file of a stack through PyTorch would take seconds.
    for above in reversed(lines[: line - 1]):
        if above.strip() and not above.lstrip().startswith(("#", ")")) and _indent(above) < depth:
            depth = _indent(above)
            if above.lstrip().startswith(("def ", "async def ", "class ")):
                break
            holds[:0] = _objects_of(above.strip())
    return text[:_LONGEST_TEXT], acquires, tuple(holds)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _objects_of(text: str) -> list[str]:
    """List the existing objects that a `with` statement enters. A call such as `open(path)` makes no lock."""
    for ending in ("", "\n pass") if text.startswith("with ") else ():
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                statement = ast.parse(text + ending).body[0]
        except (SyntaxError, ValueError, RecursionError):
            continue
        if isinstance(statement, ast.With):
            entered = (item.context_expr for item in statement.items)
            return [ast.unparse(each) for each in entered if not isinstance(each, ast.Call)]
    return []
