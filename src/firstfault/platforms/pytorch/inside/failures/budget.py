"""Limit the time that per-call hooks take from the program."""

import time
from collections import Counter
from collections.abc import Callable

LONGEST_CALL = 100_000  # nanoseconds; any more is a wait for the GIL or for room in the queue, and not our work
_SHARE = 0.01  # of the time since the hooks were installed
_AT_FIRST = 100_000_000  # nanoseconds, so that a short program keeps every hook


class Budget:
    """Retires the costliest hook whenever all of them together have taken more than their share."""

    def __init__(self, unlimited: bool) -> None:
        self.retired: list[str] = []
        self._unlimited = unlimited
        self._spent: Counter[str] = Counter()
        self._left = _AT_FIRST
        self._refilled = time.time_ns()

    def charge(self, name: str, nanoseconds: int, retire: Callable[[], None]) -> None:
        self._spent[name] += nanoseconds
        self._left -= nanoseconds
        if self._left >= 0 or self._unlimited:
            return
        now = time.time_ns()
        self._left += min(int((now - self._refilled) * _SHARE), _AT_FIRST)
        self._refilled = now
        if self._left < 0 and self._spent[name] == max(self._spent.values()):
            self.retired.append(name)
            self._spent.clear()
            self._left = _AT_FIRST // 10
            retire()
