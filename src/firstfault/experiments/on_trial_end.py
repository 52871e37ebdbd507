"""Handle a finished trial: explain and classify its failures, save it, and check its device."""

from collections import Counter
from collections.abc import Sequence

from firstfault.experiments.device_watch import DeviceWatch
from firstfault.experiments.failure_classes import FailureClasses
from firstfault.experiments.record import Record
from firstfault.experiments.scheduler import Stop
from firstfault.experiments.services import TrialServices
from firstfault.experiments.trial import Failure, How, Trial
from firstfault.model.verdict import Verdict

_OUTPUTS_OF_A_KIND = 3


class OnTrialEnd:
    def __init__(self, record: Record, trials: Sequence[Trial], services: TrialServices, devices: DeviceWatch) -> None:
        self._record, self._services, self._devices = record, services, devices
        self._count = len(trials)
        self._kinds = FailureClasses()
        self._kept: Counter[tuple[int, str | None]] = Counter()
        self._explained: dict[int, Verdict | None] = {}  # by the output's hash
        for failure in (failure for trial in trials for failure in trial.failures):
            self._kinds.sort(failure)
            self._kept[failure.kind, failure.item] += 1

    def __call__(self, trial: Trial) -> Stop | None:
        self._count += 1
        for failure in trial.failures:
            self._file(failure)
        self._record.add(trial)
        return None if self._devices.after(trial) else Stop.DEVICE

    def _file(self, failure: Failure) -> None:
        output, failure.output = failure.output, b""
        name = f"trial-{self._count}" + (f"-{failure.position + 1}" if failure.item else "") + ".log"
        saved = None
        if output and failure.how in (How.STATUS, How.TEST):
            if hash(output) not in self._explained:
                saved = self._record.save_output(name, output)
                verdict = self._services.explain_output(self._record.path / saved)
                self._explained[hash(output)] = verdict if verdict.fault else None
            failure.verdict = self._explained[hash(output)]
        self._kinds.sort(failure)
        self._kept[failure.kind, failure.item] += 1
        if output and self._kept[failure.kind, failure.item] <= _OUTPUTS_OF_A_KIND:
            failure.log = saved or self._record.save_output(name, output)
        elif saved:
            (self._record.path / saved).unlink()
