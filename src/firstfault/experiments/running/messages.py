"""Pick the most informative line of a failed program's output."""

import re

from firstfault.experiments.running.process import Ending, excerpt

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_ALARMING = re.compile(
    r"error|fail|fatal|fault\b|abort|assert|exception|panic|differ|mismatch|wrong|incorrect|invalid|corrupt|\bnan\b",
    re.IGNORECASE,
)
_LINES_READ = 30
_LONGEST = 200


def telling_line(ending: Ending) -> str:
    errors, printed = (
        [line.strip() for line in _COLOURS.sub("", excerpt(path).decode(errors="replace")).splitlines() if line.strip()]
        for path in (ending.stderr, ending.stdout)
    )
    alarming = [line for line in printed[-_LINES_READ:] + errors[-_LINES_READ:] if _ALARMING.search(line)]
    # A program that a signal ended did not choose its last words.
    last_words = errors if (ending.status or 0) > 0 else []
    return (alarming or last_words or [""])[-1][:_LONGEST]
