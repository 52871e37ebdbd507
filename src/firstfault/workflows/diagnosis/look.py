"""The stored result of locating a fault, saved beside the trials."""

from msgspec import Struct, field

from firstfault.experiments.trial import Plan
from firstfault.model.cause import Cause
from firstfault.model.fault import Fault
from firstfault.model.verdict import Verdict
from firstfault.recorded.hidden_failures import PASS_IT_ON

# What an unwatched program shows of a fault in one of its kernels, whichever that is.
SYMPTOMS = (
    Cause.HOST_EXCEPTION,
    Cause.HOST_CRASH,
    Cause.KILLED,
    Cause.WRONG_RESULT,
    Cause.NON_FINITE,
    Cause.UNKNOWN_DEVICE_ERROR,
)


class Look(Struct, kw_only=True):
    """What the steps that locate and replay a launch found. It is stored, so change it with `record.VERSION`."""

    verdict: Verdict
    used_device: bool
    trains: bool = False  # the program took training steps
    is_script: bool = False  # a shell collected the statuses of its programs
    ruled_out: list[str] = []
    passed: list[str] = []  # the checks that the failing launch passed alone
    symptom: Cause | None = None  # how the first run failed, which an earlier fault may explain
    plan: Plan = field(default_factory=Plan)
    again: bool = False  # at a plan that passed the first time, and then failed in the trials
    seconds: float = 0.0  # for all of its steps
    finished: bool = True  # within the budget

    @property
    def located(self) -> Fault | None:
        """A fault that the watcher placed, as opposed to a failure that any trial would show."""
        fault = self.verdict.fault
        if fault and (fault.operator or fault.step is not None):  # training goes non-finite on a CPU too
            return fault
        return fault if fault and self.used_device and (fault.kernel or fault.cause not in SYMPTOMS) else None

    @property
    def was_ended(self) -> bool:
        """By its time limit: any other signal is a fault."""
        return not self.verdict.fault and (self.verdict.exit_status or 0) < 0

    @property
    def is_silent(self) -> bool:
        """Whether there is a fault that the program does not notice, and that guards can."""
        return bool(self.located and self.located.cause is Cause.ILLEGAL_ADDRESS and self.verdict.exit_status == 0)

    @property
    def needs_watching(self) -> bool:
        """Whether a trial may fail and still exit with 0, as training does when its loss is NaN."""
        failed = self.hid_a_failure or bool(self.verdict.fault and not self.located)
        return self.is_silent or ((self.trains or failed) and self.verdict.exit_status == 0)

    @property
    def hid_a_failure(self) -> bool:
        """Whether a script's command failed and the script did not, as behind `| tee`."""
        return PASS_IT_ON in self.verdict.next_steps
