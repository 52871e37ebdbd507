"""Monitor device health on each worker during trials, and run known-answer tests after a device fault."""

import time
from functools import partial

from firstfault.experiments.running.places import TrialHost
from firstfault.experiments.services import TrialServices
from firstfault.experiments.trial import Failure, How, Trial
from firstfault.hardware.evidence import Evidence, gather
from firstfault.hardware.reading import Reading
from firstfault.model.cause import HARDWARE, IN_A_KERNEL, Outcome
from firstfault.model.verdict import Verdict

DEVICE_FAULTS = IN_A_KERNEL | HARDWARE
_TRIAL_TIME_PER_CHECK = 5  # seconds of trials, at least, for each second of checking
_SECONDS_BETWEEN_READINGS = 5

Worker = str | None  # None is this machine


class DeviceWatch:
    """Where trials are much quicker than the check, one check covers several faults."""

    def __init__(self, place: TrialHost, services: TrialServices) -> None:
        self._place, self._services = place, services
        self._readings: dict[Worker, list[Reading]] = {}
        self._next_reading: dict[Worker, float] = {}
        self._next_check: dict[Worker, float] = {}
        self._owed: set[Worker] = set()
        self.tested: dict[Worker, Verdict] = {}  # the latest
        self.passed = 0
        self.failed: Verdict | None = None
        self.device_in_use = True  # as far as is known
        workers: list[Worker] = [*place.workers()]
        for worker in workers or [None]:
            self._take_reading(worker)

    def note_fault(self, worker: Worker = None) -> bool:
        """Returns whether the work may go on."""
        self._owed.add(worker)
        return self._check_if_due(worker)

    def after(self, trial: Trial) -> bool:
        """Returns whether the work may go on."""
        if trial.failures and time.monotonic() >= self._next_reading.get(trial.worker, 0):
            self._take_reading(trial.worker)
        if any(map(self._is_device_fault, trial.failures)):
            self._owed.add(trial.worker)
        return self._check_if_due(trial.worker)

    def settle(self) -> None:
        for worker in list(self._owed):
            self._check(worker)

    def evidence(self, worker: Worker, *, test: bool) -> Evidence:
        if readings := self._readings.get(worker):
            self._take_reading(worker, readings[0].log_position)
        if test and not self.failed and worker not in self.tested:
            self._check(worker)
        return gather(self._readings.get(worker, []), self.tested.get(worker))

    def _take_reading(self, worker: Worker, log_after: float | None = None) -> None:
        if reading := self._place.call(partial(self._services.take_reading, log_after), worker):
            self._readings.setdefault(worker, []).append(reading)
        self._next_reading[worker] = time.monotonic() + _SECONDS_BETWEEN_READINGS

    def _check_if_due(self, worker: Worker) -> bool:
        if worker in self._owed and time.monotonic() >= self._next_check.get(worker, 0):
            self._check(worker)
        return self.failed is None

    def _check(self, worker: Worker) -> None:
        began, before = time.monotonic(), self.tested.get(worker)
        self._owed.discard(worker)
        if (verdict := self._place.call(self._services.known_answers, worker)) is None:
            return
        self._next_check[worker] = time.monotonic() + _TRIAL_TIME_PER_CHECK * (time.monotonic() - began)
        self.tested[worker] = verdict
        self.passed += verdict.outcome is Outcome.CLEAN
        if verdict.fault:
            verdict.fault.host = worker
        if verdict.fault or (before and before.outcome is Outcome.CLEAN and _lost_a_device(before, verdict)):
            self.failed = self.failed or verdict

    def _is_device_fault(self, failure: Failure) -> bool:
        fault = failure.verdict.fault if failure.verdict else None
        return fault.cause in DEVICE_FAULTS if fault else failure.how is How.TIME_OUT and self.device_in_use


def _lost_a_device(before: Verdict, now: Verdict) -> bool:
    counts = [len(verdict.machine.devices) if verdict.machine else 0 for verdict in (before, now)]
    if lost := counts[1] < counts[0]:
        now.summary = f"the drivers now list {counts[1]} of the {counts[0]} devices that they listed before"
    return lost
