"""Choose an instruction's source line: the innermost inlined frame in the user's own code."""

import linecache
import re
from pathlib import Path

from firstfault.model.fault import Location
from firstfault.platforms.cuda.demangle import short_name
from firstfault.platforms.cuda.dump.line_table import Frame

_TOOLKIT = re.compile(
    r"""
      /targets/[^/]+/include/ | /cuda(-[0-9.]+)?/(bin/\.\./)?include/ | /CUDA/v[0-9.]+/ | /nvidia/[^/]+/include/
    | ^/usr/(local/)?include/ | /include/(c\+\+|cccl|crt|cuda|cub|thrust|cutlass|cute|cupy)/
    | /triton/language/ | /numba/(cuda|cpython|np)/ | /c10/(core|cuda|macros|util)/
    | (^|/)(sm_[0-9]+_\w+|device_\w*functions|cuda_(fp|bf)[0-9]+|__nv_nvrtc_builtin_header)\.h(pp)?$
    """,
    re.VERBOSE,
)
_PACKAGE = re.compile(r"/(site|dist)-packages/|/(include|src)/ATen/|/include/torch/")
_LONGEST_TEXT = 200
_LISTED_AROUND = 6  # lines


def users_frame(frames: list[Location]) -> Location | None:
    """Of frames from the innermost outwards. If the kernel is all a package's, its line rather than the toolkit's."""
    return min(frames, key=_remoteness, default=None)


def _remoteness(frame: Location) -> int:
    path = (frame.file or "").replace("\\", "/")
    return 2 if _TOOLKIT.search(path) else 1 if _PACKAGE.search(path) else 0


def located(frame: Frame) -> Location:
    """With the line's text, unless the file has changed size since it was compiled."""
    path = Path(frame.file.path)
    try:
        here = path.is_file() and frame.file.size in (0, path.stat().st_size)
    except OSError:
        here = False
    text = linecache.getline(frame.file.path, frame.line).strip()[:_LONGEST_TEXT] if here else None
    return Location(frame.file.path, frame.line, text or None, short_name(frame.function) if frame.function else None)


def lines_around(source: Location) -> dict[int, str]:
    """By number. None, unless `located` found the file as it was compiled."""
    if not (source.text and source.file and source.line):
        return {}
    numbers = range(source.line - _LISTED_AROUND, source.line + _LISTED_AROUND + 1)
    return {n: text.rstrip()[:_LONGEST_TEXT] for n in numbers if (text := linecache.getline(source.file, n))}
