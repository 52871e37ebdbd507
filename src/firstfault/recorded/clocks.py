"""Correct the clock skew between an attempt's hosts, and estimate the uncertainty."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from firstfault.runfolder.folder import SavedRun

_SYNCHRONISED = 2.0  # seconds, between clocks that nothing shows to disagree
_SLOWEST_START = 60.0  # a task that seems to start further from the others than this has a wrong clock
_USUAL_START = 10.0


class Correction(NamedTuple):
    ahead: float  # seconds to take from the host's times
    error: float


class Clocks:
    def __init__(self, runs: Sequence[SavedRun]) -> None:
        hosts: dict[str, list[SavedRun]] = {}
        for run in runs:
            hosts.setdefault(run.host, []).append(run)
        self.source: str | None = None  # what the corrections rest on, in words
        self._corrections = dict.fromkeys(hosts, Correction(0, 0))
        if len(hosts) == 1:
            return
        # Some file systems stamp a file by its writer's clock. Any reading off zero shows that this one does not.
        if any(run.clock and run.clock.differs for run in runs):
            self.source = "the file server's clock"
            self._corrections = {host: _by_file_server(own) for host, own in hosts.items()}
        elif all(run.member and run.member.starts_together for run in runs):
            self.source = "when the launcher started each host"
            starts = {host: min(run.started for run in own) for host, own in hosts.items()}
            usual = statistics.median_low(starts.values())
            self._corrections = {host: _by_start(start - usual) for host, start in starts.items()}
        else:
            self._corrections = dict.fromkeys(hosts, Correction(0, _SYNCHRONISED))

    def of(self, run: SavedRun) -> Correction:
        return self._corrections[run.host]

    def common(self, run: SavedRun, time: float) -> float:
        return time - self.of(run).ahead

    @property
    def spread(self) -> float:
        """How far apart the furthest two clocks were found to be."""
        offsets = [correction.ahead for correction in self._corrections.values()]
        return max(offsets) - min(offsets)


def _by_file_server(runs: Sequence[SavedRun]) -> Correction:
    best = min((run.clock for run in runs if run.clock), key=lambda clock: clock.error, default=None)
    return Correction(best.ahead, 2 * best.error) if best else Correction(0, _SYNCHRONISED)


def _by_start(lateness: float) -> Correction:
    """A few seconds may be a slow start as well as a wrong clock, so they only widen the doubt."""
    if abs(lateness) > _SLOWEST_START:
        return Correction(lateness, _USUAL_START)
    return Correction(0, _SYNCHRONISED + abs(lateness))
