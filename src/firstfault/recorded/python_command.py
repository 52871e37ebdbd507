"""Read the arguments with which a Python interpreter was started, as the recorder saved them."""

import getopt
from typing import NamedTuple

from firstfault.runfolder.process_tree import Entry

_OPTIONS = "bBdEhiIOPqRsStuvVxW:X:c:m:"


class PythonCommand(NamedTuple):
    flags: frozenset[str]  # the interpreter's own, such as "-I"
    target: str | None  # the script or module; None for code given with -c or on standard input
    words: list[str]  # the target or code, and its arguments


def python_command(start: Entry) -> PythonCommand | None:
    """None for another program."""
    if not start.name.startswith("python"):
        return None
    words = start.detail.removesuffix("\x1f").split("\x1f") if start.detail else []
    options: dict[str, str] = {}
    # Word by word, since the options after -c or -m are the program's.
    for count in range(1, len(words) + 1):
        try:
            found, rest = getopt.getopt(words[:count], _OPTIONS)
        except getopt.GetoptError:  # an option's value is in the next word
            continue
        options = dict(found)
        if rest or "-c" in options or "-m" in options:
            first = options.get("-c", options.get("-m")) or "".join(rest)
            target = None if "-c" in options or first == "-" else first
            return PythonCommand(frozenset(options), target, [first, *words[count:]])
    return PythonCommand(frozenset(options), None, [])
