"""Turn a trial's plan into one command line, which the locating steps can run under the recorder."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from firstfault.experiments.design import Design
from firstfault.experiments.parameters import command_of
from firstfault.experiments.running.pytest_notes import plugin_variables
from firstfault.experiments.trial import Plan


class TrialCommand(NamedTuple):
    command: list[str]
    variables: dict[str, str]  # to add to the environment


@contextmanager
def trial_command(
    design: Design, plan: Plan, environment: dict[str, str], scratch_root: Path
) -> Iterator[TrialCommand]:
    commands = [command_of(design.reset, plan.values)] if design.reset else []
    if design.tasks:
        lines = map(design.name_of, plan.order) if plan.order else design.tasks
        commands += [command_of(line, plan.values) for line in lines]
    else:
        commands.append(design.filled(plan.values))
    variables = design.variables(plan.values)
    with tempfile.TemporaryDirectory(dir=scratch_root) as scratch:
        if design.runs_pytest and plan.order:
            variables |= plugin_variables(plan.order, Path(scratch), environment | variables)
        yield TrialCommand(_in_turn(commands, has_reset=bool(design.reset)), variables)


def _in_turn(commands: list[list[str]], *, has_reset: bool) -> list[str]:
    """The shell sees the words only as its arguments, so it interprets none of them."""
    if len(commands) == 1:
        return commands[0]
    numbers = count(1)
    *first, last = (" ".join(f'"${{{next(numbers)}}}"' for _ in command) for command in commands)
    if has_reset:
        first[0] += " < /dev/null"
    return ["/bin/sh", "-c", "; ".join([*first, f"exec {last}"]), "sh", *(word for words in commands for word in words)]
