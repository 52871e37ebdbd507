"""The messages between the supervisor and the watched pytest process."""

from typing import Any, NamedTuple


class Briefing(NamedTuple):
    """The first message to the watched process."""

    workerinput: dict[str, Any] | None  # xdist's, from which fixtures such as `worker_id` are made
    basetemp: str | None


class RunTest(NamedTuple):
    nodeid: str
    next_nodeid: str | None  # fixtures that it shares are kept


class Ready(NamedTuple):
    """The watched process has collected its tests."""


class Report(NamedTuple):
    serialized: dict[str, Any]


class Warned(NamedTuple):
    category: str
    text: str
    filename: str
    line: int


class Variant(NamedTuple):
    """Which of a tuned kernel's variants is about to be launched."""

    kernel: str
    text: str
    earlier_have_finished: bool


class Done(NamedTuple):
    problem: str | None = None  # why the test could not be run


class Exited(NamedTuple):
    """A test called `pytest.exit`."""

    reason: str
    status: int | None
