"""Runs firstfault's hooks at the start of a watched Python process, then gives way to the user's own sitecustomize.

This file runs in the user's interpreter, of any version: it keeps to syntax that Python 2 reads, and never raises.
"""
# ruff: noqa: PTH100, PTH102, PTH112, PTH118, PTH119, PTH120, PTH122, PTH123, UP031, UP036

import os
import sys


def _run_hook(path):  # type: (str) -> None
    name = "_firstfault_" + os.path.splitext(os.path.basename(path))[0]
    while name in sys.modules:
        name += "_"
    module = sys.modules[name] = type(sys)(name)
    module.__file__ = path
    with open(path, "rb") as source:
        exec(compile(source.read(), path, "exec"), module.__dict__)


def _note(path, ending, reason):  # type: (str, str, str) -> None
    try:
        folder = os.path.join(os.environ["FIRSTFAULT_RUN"], "python-hooks")
        if not os.path.isdir(folder):
            os.mkdir(folder, 0o700)
        with open(os.path.join(folder, os.path.basename(path) + ending), "w") as note:
            note.write(reason)
    except Exception:
        pass


def _run_hooks():  # type: () -> None
    for path in filter(None, os.environ.get("FIRSTFAULT_PYTHON_HOOKS", "").split("\n")):
        if sys.version_info < (3, 10):
            _note(path, ".skipped", "Python %d.%d is older than 3.10" % sys.version_info[:2])
            continue
        try:
            _run_hook(path)
        except Exception as error:
            _note(path, ".failed", "%s: %s" % (type(error).__name__, error))


def _give_way():  # type: () -> None
    """Import the user's sitecustomize, which this one shadows. If there is none, `site` expects the ImportError."""
    ours = sys.modules.pop("sitecustomize")  # noqa: F841  Python 2 empties a module that nothing refers to.
    __import__("sitecustomize")


_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]
_run_hooks()
_give_way()
