"""Events and rules: the judge's input, which the readers of logs, dumps and recordings produce."""

from enum import Enum, IntEnum

from msgspec import Struct

from firstfault.model.comparison import Comparison
from firstfault.model.fault import Fault, Note, Reproducer, Step
from firstfault.model.memory import Memory
from firstfault.model.stack import SideBySide, StackGroup
from firstfault.model.tag import Tag


class Role(Enum):
    FAULT = "fault"  # a fault, whatever the program did next
    ERROR = "error"  # a fault only if the job then failed; otherwise a warning
    SUSPECT = "suspect"  # the fault only if the job failed right after it, and there is no error
    SYMPTOM = "symptom"  # normally follows from something else: the fault only if nothing better is found
    HINT = "hint"  # a warning, unless a rule makes it the cause of the fault


class Witness(IntEnum):
    """The source of an event. Of two reports of one fault, the higher is the more exact."""

    JOB_LOG = 1
    SYSTEM_LOG = 2  # the kernel's or the device's log, or a checker's report
    RECORDER = 3  # our hooks inside the process, or a dump that the device wrote


class Event(Struct, kw_only=True):
    """A candidate for the first fault, with the evidence and advice that the verdict would then give."""

    fault: Fault
    role: Role = Role.FAULT
    witness: Witness = Witness.RECORDER
    time: float | None = None  # Unix seconds
    time_error: float = 2.0  # seconds; closer than this to another event, its time proves nothing
    count: int = 1
    evidence: list[Note] = []
    next_steps: list[Step] = []
    reproducer: Reproducer | None = None
    comparison: Comparison | None = None
    memory: Memory | None = None
    launches: list[int] = []  # the numbers of the recorded launches that it may have happened in
    side_by_side: SideBySide | None = None
    tags: frozenset[Tag] = frozenset()
    rule_kinds: frozenset[str] = frozenset()  # names that a platform declares in `[kinds]`, for its rules
    position: int = 0  # its order within its log
    outlived: bool = False  # the job evidently went on, or was already being shut down
    reporter: int | None = None  # the rank that saw it, where the fault's own is the rank that it was waiting for


class Rule(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    """An event of one kind explains an event of another. A kind is a cause, a tag, a declared kind, or `*`."""

    cause: frozenset[str]
    explains: frozenset[str]
    because: str
    system: bool = False  # the cause must come from a system's log or a checker
    same_process: bool = False
    other_process: bool = False
    earlier: int = -1  # how many lines before its effect the cause may be printed; -1 is any number
    later: int = 0  # and how many after it


class Caveat(Struct):
    """Something short of a fault that the headline must mention."""

    headline: str
    evidence: list[Note] = []
    next_steps: list[Step] = []
    is_stall: bool = False  # the log ends with the job waiting, so it is not clean


class Findings(Struct, kw_only=True):
    """The events, rules and gaps that one reader of evidence, or several together, found."""

    events: list[Event] = []
    warnings: list[Note] = []
    checked: list[str] = []  # for a clean verdict's one line: "1,204 CUDA launches"
    not_checked: list[str] = []
    gaps: list[str] = []  # damaged evidence or checks that could not run: with no fault, they make it inconclusive
    next_steps: list[Step] = []  # how to close the gaps
    failures: list[Note] = []  # lines that show that the job failed, but not why
    suspects: list[Note] = []  # lines that match nothing known, but read like the reason
    caveats: list[Caveat] = []
    rules: list[Rule] = []
    stacks: list[StackGroup] = []

    def extend(self, other: "Findings") -> None:
        for name in self.__struct_fields__:
            getattr(self, name).extend(getattr(other, name))
