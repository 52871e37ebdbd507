"""The verdict that every command returns. Its fields are a public contract: add freely, rename none."""

from msgspec import Struct

from firstfault.model.cause import Outcome
from firstfault.model.comparison import Comparison
from firstfault.model.divergence import Divergence
from firstfault.model.fault import Fault, Note, Reproducer, Step
from firstfault.model.machine import Machine
from firstfault.model.memory import Memory
from firstfault.model.stack import SideBySide, StackGroup
from firstfault.model.timeline import Timeline
from firstfault.model.trigger import Blame, Trigger

SCHEMA = 1


class Verdict(Struct, kw_only=True):
    schema: int = SCHEMA
    outcome: Outcome
    summary: str  # one line, for every outcome; for a fault it is the fault's headline
    fault: Fault | None = None
    evidence: list[Note] = []
    consequences: list[Note] = []
    warnings: list[Note] = []
    not_checked: list[str] = []
    next_steps: list[Step] = []
    reproducer: Reproducer | None = None
    comparison: Comparison | None = None
    divergence: Divergence | None = None  # of two traced runs
    memory: Memory | None = None  # at an out-of-memory error
    timeline: Timeline | None = None  # where several ranks or hosts are involved
    stacks: list[StackGroup] = []  # of a job that stalled
    side_by_side: SideBySide | None = None  # where ranks parted in their collectives
    trigger: Trigger | None = None
    blame: Blame | None = None
    machine: Machine | None = None  # from `doctor`
    exit_status: int | None = None  # the watched program's; minus the signal's number if one ended it
    run_folder: str | None = None  # where the evidence was kept, if it was
