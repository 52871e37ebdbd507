"""Read the native frames of a program that is not Python, which pystack cannot, with gdb if that is installed."""

import re
import shutil
import subprocess
from pathlib import Path

# It must run no script that a library brings, and fetch no symbols from the network.
_SETTINGS = ("auto-load off", "debuginfod enabled off", "print frame-arguments none", "filename-display absolute")
_THREAD = re.compile(r"Thread .*\((?:LWP|process) (\d+)")
_FRAME = re.compile(r"#\d+ +(?:0x\w+ in )?(?P<symbol>.+?) \(.*?\)(?: at (?P<line>.+:\d+)| from (?P<library>.+))?$")
_MOST_SECONDS = 25


def native_frames(pid: int, most: int) -> dict[int, list[str]]:
    """Return each thread's frames as `symbol (file:line)` or `symbol (library)`, innermost first."""
    if not (gdb := shutil.which("gdb")):
        return {}
    settings = [word for setting in _SETTINGS for word in ("-iex", f"set {setting}")]
    command = [gdb, "-batch", "-nx", *settings, "-p", str(pid), "-ex", f"thread apply all backtrace {most}"]
    try:
        shown = subprocess.run(command, capture_output=True, timeout=_MOST_SECONDS, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        return {}
    threads: dict[int, list[str]] = {}
    frames: list[str] = []
    for line in shown.decode(errors="replace").splitlines():
        if thread := _THREAD.match(line):
            frames = threads.setdefault(int(thread[1]), [])
        elif frame := _FRAME.match(line):
            frames.append(f"{frame['symbol'][:200]} ({frame['line'] or Path(frame['library'] or 'the program').name})")
    return threads
