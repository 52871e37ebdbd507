"""Print a fault as it happens if the program keeps running, as a server does that has lost a worker."""

from collections.abc import Callable

from msgspec.structs import replace

from firstfault.judge import judge
from firstfault.judge.fold import likeness
from firstfault.model.cause import Certainty
from firstfault.model.event import Event, Findings, Role
from firstfault.model.verdict import Verdict
from firstfault.recorded.exit_status import crashes_of_device_users
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.process_tree import Tree
from firstfault.watch.change_detector import is_alive
from firstfault.workflows.analysis.run import annotate, recorded_findings

_MOST_NOTICES = 10


def announce(run: SavedRun, told: set[object], tell: Callable[[Verdict], None] | None) -> bool:
    """Tell of each kind of fault once, and say whether there was a new one. The output is left for the verdict."""
    if len(told) >= _MOST_NOTICES:
        return False
    recorded = recorded_findings(run).events
    events = [*filter(_is_final, recorded), *crashes_of_device_users(Tree(run.path), recorded)]
    known = len(told)
    for event in sorted(events, key=lambda event: event.time or 0):
        if likeness(event) not in told:
            told.add(likeness(event))
            if tell and run.ended is None:
                annotate(run, alone := Findings(events=[event]))
                tell(replace(judge(alone), run_folder=str(run.path)))
    return len(told) > known


def _is_final(event: Event) -> bool:
    """A rule's finding can still be taken back: a tuner's next variant may launch."""
    fault = event.fault
    settled = fault.certainty is not Certainty.INFERRED or (fault.pid is not None and not is_alive(fault.pid))
    return event.role is Role.FAULT and settled
