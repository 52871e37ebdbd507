"""The experiment that the user asked for. It is stored with the trials, so change it with `record.VERSION`."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from firstfault.experiments.parameters import Parameter, fill, parse, placeholders
from firstfault.logs.source import Source, is_text
from firstfault.model.errors import InputError, as_input_error

MOST_SETTINGS = 1024
_PYTEST = re.compile(r"(-m)?py\.?test(-?[\d.]+)?")
_LARGEST_SEQUENCE = 16 << 20


class Design(Struct, kw_only=True):
    command: list[str] = []
    tasks: list[str] = []  # the lines of `--sequence`; a task is known by its number, from 1
    vary: list[str] = []
    reference: str | None = None
    output: str | None = None
    rtol: float | None = None
    atol: float | None = None
    reset: str | None = None
    cwd: str

    @property
    def parameters(self) -> list[Parameter]:
        return parse(self.vary)

    @property
    def pytest_at(self) -> int | None:
        """Which word is pytest, perhaps behind a launcher such as `python -m` or `uv run`."""
        return next((at for at, word in enumerate(self.command) if _PYTEST.fullmatch(Path(word).name)), None)

    @property
    def runs_pytest(self) -> bool:
        return self.pytest_at is not None

    @property
    def has_order(self) -> bool:
        return bool(self.tasks) or self.runs_pytest

    @property
    def needs_trials(self) -> bool:
        """Whether it asks what one watched run cannot answer."""
        return bool(self.tasks or self.vary or self.reference)

    @property
    def shares_state(self) -> bool:
        """Return whether two concurrent trials in one folder would disturb each other."""
        return bool(self.tasks or self.reset or self.output)

    def filled(self, values: Mapping[str, str]) -> list[str]:
        return [fill(word, values) for word in self.command]

    def variables(self, values: Mapping[str, str]) -> dict[str, str]:
        """The values that have no placeholder, which go into the environment."""
        placed = placeholders([*self.command, *self.tasks])
        return {name: value for name, value in values.items() if name not in placed}

    def name_of(self, item: str) -> str:
        return self.tasks[int(item) - 1] if self.tasks else item

    def check(self) -> None:
        if not self.tasks and not (self.command and self.command[0]):
            raise InputError("no command to run", fix="firstfault diagnose -- python train.py")
        if self.tasks and self.command:
            raise InputError("--sequence takes the place of the command", fix="add the command to the file, as a line")
        if self.tasks and self.reference:
            raise InputError(
                "--reference needs one command's result, not a sequence's",
                fix="make the task that checks the result exit with an error",
            )
        for flag, value in (("--output", self.output), ("--rtol", self.rtol), ("--atol", self.atol)):
            if value is not None and not self.reference:
                raise InputError(f"{flag} has no use without --reference", fix="add --reference CMD")
        parameters = self.parameters
        if (settings := math.prod(len(parameter.values) for parameter in parameters)) > MOST_SETTINGS:
            raise InputError(
                f"--vary gives {settings:,} settings, and the limit is {MOST_SETTINGS:,}",
                fix="vary fewer parameters at once, or give a range such as n=1..1000",
            )
        if any("\0" in text for text in [*self.command, self.reference or "", self.reset or "", self.output or ""]):
            raise InputError("a command or a path cannot hold a NUL character")
        for flag, text in (("--reference", self.reference), ("--output", self.output)):
            if text is not None and not text.strip():
                raise InputError(f"{flag} is empty")


def read_tasks(path: Path) -> list[str]:
    """One command a line. Blank lines and comments are skipped."""
    with as_input_error(f"cannot read {path}"), Source(name=path.name, path=path).open() as file:
        content = file.read(_LARGEST_SEQUENCE + 1)
    if len(content) > _LARGEST_SEQUENCE or b"\0" in content or not is_text(content[:4096]):
        raise InputError(f"{path} is not a list of commands", fix="give a text file under 16 MiB, one command a line")
    lines = (line.strip() for line in re.split(r"\r|\n", content.decode("utf-8-sig", "surrogateescape")))
    if tasks := [line for line in lines if line and not line.startswith("#")]:
        return tasks
    raise InputError(f"{path} holds no command", fix="write one command on each line")
