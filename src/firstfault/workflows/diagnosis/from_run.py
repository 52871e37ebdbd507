"""`diagnose --from RUN`: start from a saved run's command and fault, or say at once why it is out of reach."""

import math
import shlex
from pathlib import Path

from msgspec.structs import replace

from firstfault.experiments.budget import Effort
from firstfault.experiments.design import Design
from firstfault.model.errors import InputError
from firstfault.model.fault import Note, Step
from firstfault.model.verdict import Verdict
from firstfault.model.wording import duration
from firstfault.report.progress import Progress
from firstfault.workflows.analysis.attempts import choose_attempt
from firstfault.workflows.analysis.next_steps import RERUNS, arming_steps, seconds_to_fault


class SourceRun:
    def __init__(self, path: Path) -> None:
        if not (chosen := choose_attempt([path])):
            raise InputError(f"{path} is not a saved run", fix="give --from the folder that `firstfault run` named")
        self._path = path
        self._attempt, self.verdict = chosen
        fault = self.verdict.fault
        self.run = next((run for run in self._attempt.runs if fault and run.host == fault.host), self._attempt.runs[0])
        if not fault and not any(run.exit_status for run in self._attempt.runs):
            fix = shlex.join(["firstfault", "diagnose", "--", *self.run.command])
            raise InputError(f"the run in {path} shows no failure to start from", fix=fix)
        self.seconds = seconds_to_fault(fault, self.run)
        self.checks = replace(self.run.settings, capture=None, variables={})

    def out_of_reach(self, budget: float) -> Verdict | None:
        """The saved verdict, with why and what to do instead, if reruns here cannot get to its fault."""
        again = ["firstfault", "diagnose", "--from", str(self._path)]
        if len(self._attempt.runs) > 1 or (self.run.member and self.run.member.has_peers):
            why = "the job was several tasks under a launcher, and one of them cannot be rerun alone"
            step = Step("Or give a command that fails on this machine alone:", f"{shlex.join(again)} -- COMMAND")
        elif self.seconds * RERUNS > budget:
            needed = math.ceil(self.seconds * RERUNS * 1.1)
            why = (
                f"the fault came {duration(self.seconds)} into the run, and a budget of {duration(budget)} "
                f"cannot reach it the {RERUNS} times that a diagnosis may need"
            )
            step = Step(f"To spend the {duration(needed)} all the same:", shlex.join([*again, "--budget", str(needed)]))
        elif not Path(self.run.cwd).is_dir():
            raise InputError(
                f"the run was made in {self.run.cwd}, on {self.run.host}, and that folder is not here",
                fix=f"give the command for this machine: {shlex.join(again)} -- {shlex.join(self.run.command)}",
            )
        else:
            return None
        verdict = self.verdict
        verdict.warnings.insert(0, Note(f"nothing was rerun: {why}"))
        own = [each for each in verdict.next_steps if each.action is None]
        verdict.next_steps = [*own, *(arming_steps(verdict.fault, self.run) if verdict.fault else []), step]
        return verdict


def show_saved_commands(design: Design, effort: Effort, progress: Progress) -> None:
    """Saved folders travel between people, so nothing in one is run unseen."""
    commands = [("reset", design.reset), ("command", shlex.join(design.command)), ("reference", design.reference)]
    for role, text in [*commands, *(("task", task) for task in design.tasks)]:
        if text:
            progress.say(f"rerunning the {role}, in {design.cwd}: {text}")
    for path in effort.writable or []:
        progress.say(f"the reruns may change {path}")
