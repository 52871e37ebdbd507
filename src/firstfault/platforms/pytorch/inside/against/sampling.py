"""Choose which operator calls to check on the CPU, within a time budget."""

import time
from collections.abc import Callable, Hashable

_FREE_SECONDS = 5.0  # a small program has every call compared
_SHARE_OF_TIME = 0.25  # for repeats, after that
_MOST_KINDS = 100_000


class Sampling:
    """The first call of each operator, shape and type, and as many repeats as a share of the time allows."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._seen: set[int] = set()
        self._began = clock()
        self._spent = 0.0

    def wants(self, kind: Hashable) -> bool:
        key = hash(kind)
        if key in self._seen:
            return self._spent < _FREE_SECONDS + _SHARE_OF_TIME * (self._clock() - self._began)
        if len(self._seen) >= _MOST_KINDS:
            self._seen.clear()
        self._seen.add(key)
        return True

    def took(self, seconds: float) -> None:
        self._spent += seconds
