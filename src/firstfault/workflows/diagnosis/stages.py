"""The order of work in `diagnose`: the closer look, the experiments, and the checks on the device."""

import shlex
import time
from contextlib import ExitStack, closing, suppress
from functools import partial

from firstfault.experiments.budget import Effort
from firstfault.experiments.device_watch import DEVICE_FAULTS, DeviceWatch
from firstfault.experiments.findings import blame, conclude
from firstfault.experiments.findings.joining import Look, join
from firstfault.experiments.inference.rates import trials_to_see
from firstfault.experiments.isolation.protection import Protection
from firstfault.experiments.on_trial_end import OnTrialEnd
from firstfault.experiments.record import Record
from firstfault.experiments.running.places import ThisMachine, TrialHost
from firstfault.experiments.running.runner import Readers, Runner
from firstfault.experiments.running.stdin import Stdin
from firstfault.experiments.scheduler import DEFAULT_BUDGET_SECONDS, Scheduler, Stop
from firstfault.experiments.strategy import Strategy
from firstfault.experiments.trial import Plan, tally
from firstfault.hardware.evidence import Evidence
from firstfault.model.cause import Cause
from firstfault.model.fault import Note, Step
from firstfault.model.machine import Machine
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted
from firstfault.report.progress import Progress
from firstfault.workflows.devices.health import take_reading
from firstfault.workflows.diagnosis.locate.cache import closer_look
from firstfault.workflows.diagnosis.trial_services import compare_results, explain_output, needs_the_recorder

_PATIENCE_ONCE_LOCATED = 3  # seconds: the rate is then a detail, and the user is waiting for the reproducer
_TEST_COMMAND = "firstfault doctor --test"
_SHARE_OF_A_FIRST_LOOK = 0.8  # of the budget


class Diagnosis:
    def __init__(self, record: Record, effort: Effort, stdin: Stdin, progress: Progress) -> None:
        self._stdin = stdin
        self._record, self._design, self._effort, self._progress = record, record.design, effort, progress
        self._deadline = time.monotonic() + effort.seconds
        self._look: Look | None = None

    def carry_out(self) -> Verdict:
        trials = self._record.trials()
        with ExitStack() as resources:
            place = resources.enter_context(closing(self._place(resources)))
            self._devices = DeviceWatch(place, take_reading, _known_answers)
            scheduler = Scheduler(
                place,
                trials=trials,
                file=OnTrialEnd(self._record, trials, explain_output, self._devices),
                progress=self._progress,
                deadline=self._deadline,
                timeout=self._effort.timeout,
            )
            self._strategy = Strategy(scheduler, self._design)
            doing = f"going on from {counted(len(trials), 'trial')}" if trials else "saving the work"
            self._progress.say(f"{doing} in {self._record.path}")
            for name in self._design.variables({parameter.name: "" for parameter in self._design.parameters}):
                self._progress.say(f"the command has no {{{name}}}, so {name} is set in its environment")
            try:
                self._work(scheduler)
                self._devices.settle()
            except KeyboardInterrupt:
                scheduler.stopped = Stop.INTERRUPTED
            finally:
                self._progress.clear()
            return self._verdict(scheduler)

    def _place(self, resources: ExitStack) -> TrialHost:
        readers = Readers(partial(compare_results, self._design.rtol, self._design.atol), needs_the_recorder)
        writable = self._effort.writable or []
        if self._effort.cluster is None:
            self._protection = resources.enter_context(closing(Protection(self._design.cwd, writable)))
            return ThisMachine(Runner(self._design, readers, self._protection, self._stdin), self._effort.jobs or 1)
        from firstfault.experiments.running.cluster import Cluster

        return Cluster(self._effort.cluster, self._design, readers, writable, self._stdin.whole())

    def _work(self, scheduler: Scheduler) -> None:
        if self._effort.cluster is not None:
            self._strategy.run(self._effort.trials)
        elif self._design.vary or self._design.has_order or (self._design.reset and self._effort.trials != 0):
            self._search_then_look(scheduler)
        else:
            self._look_then_count(scheduler)

    def _look_then_count(self, scheduler: Scheduler) -> None:
        look = self._take_look(Plan(), _SHARE_OF_A_FIRST_LOOK)
        if look.verdict.exit_status == 0:
            scheduler.expect(look.seconds)
        faulted = look.located and look.located.cause in DEVICE_FAULTS and not look.is_silent
        if faulted and self._effort.trials != 0 and not self._devices.note_fault():
            scheduler.stopped = Stop.DEVICE
        if look.located and not self._design.reference:
            scheduler.patience = _PATIENCE_ONCE_LOCATED
        self._strategy = Strategy(scheduler, self._design, watched=look.is_silent and not self._design.reference)
        self._strategy.run(self._effort.trials)
        if (
            look.used_device
            and not look.verdict.fault
            and not scheduler.stopped
            and (chances := self._chances_needed()) > 1
        ):
            again = self._take_look(Plan(), 1, chances, again=True)
            self._look = again if again.located else look

    def _search_then_look(self, scheduler: Scheduler) -> None:
        """The look is at the setting that fails. If none does, it may yet find a fault that the program never sees."""
        self._strategy.run(self._effort.trials)
        if scheduler.stopped or all(trial.inconclusive for trial in scheduler.trials):
            return
        failed = self._strategy.leading_failure() is not None
        look = self._take_look(self._strategy.plan, 1, self._chances_needed())
        if look.is_silent and not failed:
            self._progress.say("the program does not notice that fault, so the trials run again, with guards")
            self._strategy = Strategy(scheduler, self._design, watched=True)
            self._strategy.run(self._effort.trials)

    def _chances_needed(self) -> int:
        """How many runs to watch for a crash that comes and goes, which only a watched run can place."""
        failure = self._strategy.leading_failure()
        told = failure.verdict.fault if failure and failure.verdict else None
        if not failure or not (
            (failure.status or 0) < 0 or (told and told.cause in (*DEVICE_FAULTS, Cause.HOST_CRASH))
        ):
            return 1
        seen = tally((trial for trial in self._strategy.trials if trial.plan == self._strategy.plan), failure.kind)
        return trials_to_see((seen.failures + 1) / (seen.trials + 2))

    def _take_look(self, plan: Plan, share: float, chances: int = 1, *, again: bool = False) -> Look:
        now = time.monotonic()
        left = min(self._deadline - now, self._effort.budget or DEFAULT_BUDGET_SECONDS)
        deadline, say = now + share * left, self._progress.say
        self._look = look = closer_look(
            self._record,
            plan,
            self._effort,
            deadline,
            say,
            protection=self._protection,
            stdin=self._stdin,
            chances=chances,
            again=again,
        )
        self._devices.device_in_use = look.used_device
        return look

    def _verdict(self, scheduler: Scheduler) -> Verdict:
        verdict = conclude(self._strategy, self._record.path, self._limits())
        if self._look and self._effort.trials == 0 and not scheduler.trials:
            verdict = self._look.verdict
        elif self._look:
            verdict = join(
                verdict, self._look, has_reference=bool(self._design.reference), timeout=self._effort.timeout
            )
        self._add_device_checks(verdict)
        with suppress(KeyboardInterrupt):  # the verdict stands without it
            self._add_blame(verdict, may_test=not scheduler.stopped and self._effort.trials != 0)
        if self._effort.cluster is not None:
            verdict.not_checked.append("the launches, which only a diagnosis on the worker's own machine watches")
        if scheduler.stopped in (Stop.BUDGET, Stop.INTERRUPTED, Stop.NO_WORKER):
            command = shlex.join(["firstfault", "diagnose", "--resume", str(self._record.path)])
            verdict.next_steps.insert(0, Step(f"The work ended early: {scheduler.stopped}. To go on with it:", command))
        verdict.run_folder = str(self._record.path)
        return verdict

    def _limits(self) -> dict[int, str]:
        """Of the devices, by their values, if there is a threshold that may be one."""
        search = self._strategy.threshold
        if not (search and self._look and self._look.used_device and search.crossings()):
            return {}
        from firstfault.workflows.devices.inventory import inventory

        devices = reversed((inventory().machine or Machine()).devices)
        return {value: f"{name} on {device.name}" for device in devices for name, value in device.limits.items()}

    def _add_device_checks(self, verdict: Verdict) -> None:
        if failed := self._devices.failed:
            where = f" on worker {failed.fault.host}" if failed.fault and failed.fault.host else ""
            text = f"the trials were stopped, since a device{where} no longer answers correctly: {failed.summary}"
            verdict.evidence += [Note(text, "device"), *(note for note in failed.evidence if note.lines)]
            step = Step("Reset the device, or restart its machine. Then see whether it is sound:", _TEST_COMMAND)
            verdict.next_steps.insert(0, step)
        elif self._devices.passed and self._devices.device_in_use:
            verdict.evidence.append(Note("it still gave known answers after the fault", "device"))

    def _add_blame(self, verdict: Verdict, *, may_test: bool) -> None:
        if not verdict.fault or not blame.is_in_question(verdict):
            return
        worker, look = self._strategy.suspect_worker, self._look
        # A program that the recorder cannot get into still prints its device's errors.
        if worker is not None or (look and look.used_device) or verdict.fault.cause in DEVICE_FAULTS:
            if test := may_test and not any(blame.signs_of_software(verdict)):
                self._progress.say("asking whether it is the hardware")
            blame.assign(verdict, self._devices.evidence(worker, test=test), look.ruled_out if look else [])
        elif look and verdict.fault.cause is Cause.WRONG_RESULT and verdict.trigger and verdict.trigger.rate != 1:
            blame.assign(verdict, Evidence(ruled_out=["a GPU, since no GPU call was seen"]), [])


def _known_answers() -> Verdict:
    from firstfault.workflows.devices.inventory import known_answers

    return known_answers()
