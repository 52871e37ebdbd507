"""A fault, with its locations, notes and next steps. An unknown field is None, never a guess."""

from msgspec import Struct

from firstfault.model.cause import Action, Cause, Certainty, Word

Dim3 = tuple[int, int, int]


class Location(Struct, frozen=True):
    """A line of a source file or a log, counted from 1."""

    file: str | None
    line: int | None
    text: str | None = None
    function: str | None = None

    def __str__(self) -> str:
        if self.file is None:
            return f"line {self.line}"
        return self.file if self.line is None else f"{self.file}:{self.line}"


class Buffer(Struct, kw_only=True):
    """The buffer that a bad access belongs to."""

    name: str | None = None
    size: int | None = None  # bytes, as the program asked for them
    offset: int | None = None  # of the first bad byte, from the buffer's start
    freed: bool | None = None
    reach: int | None = None  # bytes from the first bad byte to the last one seen
    allocated_from: Location | None = None


class Argument(Struct, kw_only=True):
    """One argument of a launch."""

    index: int  # from 0
    value: str
    name: str | None = None
    points_to: str | None = None  # in words: "a freed buffer of 4,096 bytes"


class Launch(Struct, kw_only=True):
    """The launch in which a fault happened."""

    number: int | None = None  # from 1, within its process
    of: int | None = None  # how many launches that process made
    grid: Dim3 | None = None  # in blocks or work-groups
    block: Dim3 | None = None  # in threads or work-items
    in_graph: bool = False
    arguments: list[Argument] = []


class ListedInstruction(Struct):
    offset: int  # counted as `Fault.pc_offset` is
    text: str
    line: int | None = None  # in the file of `Fault.source`


class Listing(Struct, kw_only=True):
    """A few lines of source and of machine code on each side of the fault."""

    source: dict[int, str] = {}  # by line, in the file of `Fault.source`
    instructions: list[ListedInstruction] = []
    faulting: int | None = None  # the offset of the instruction that faulted


class Hop(Struct, kw_only=True):
    """One operator on the path of a NaN or Inf, from its origin to where it did harm."""

    what: str  # an operator, a collective, or the loss
    detail: str | None = None
    source: Location | None = None


class Index(Struct, kw_only=True):
    """The first index that is outside its table."""

    value: int | None = None
    position: list[int] | None = None  # in its tensor
    limit: int | None = None  # the size that it must be under
    tensor: str | None = None  # the program's name for the tensor of indices, or else the operator's


class RaceKind(Word):
    STREAMS = "streams"  # between two streams or queues, or within an out-of-order queue
    REUSED = "reused"  # the second access is to a new tensor, in a block that the first still needs
    HOST = "host"  # the second access is the host's, to the memory of a copy in flight


class RacingAccess(Struct, kw_only=True):
    by: str  # a kernel's short name, a driver's call, a graph or the host
    symbol: str | None = None  # the kernel's or the call's exact name
    writes: bool
    stream: str | None = None  # in words; streams and queues are numbered as they are first used
    source: Location | None = None


class Race(Struct, kw_only=True):
    """Two accesses that nothing orders, the one that was queued first in front."""

    kind: RaceKind
    first: RacingAccess
    second: RacingAccess
    others: int = 0  # how many more pairs of places race


class Fault(Struct, kw_only=True):
    cause: Cause
    summary: str  # the headline, which stands alone
    certainty: Certainty = Certainty.OBSERVED
    code: str | None = None  # the vendor's
    rank: int | None = None
    host: str | None = None
    pid: int | None = None
    device: int | str | None = None  # its index, or its bus address where only that is known
    device_name: str | None = None
    kernel: str | None = None
    pc_offset: int | None = None
    instruction: str | None = None
    block: Dim3 | None = None
    thread: Dim3 | None = None
    address: int | None = None
    source: Location | None = None
    launched_from: Location | None = None
    launch: Launch | None = None
    buffer: Buffer | None = None
    operator: str | None = None
    phase: str | None = None
    step: int | None = None
    module: str | None = None
    index: Index | None = None
    forward_line: Location | None = None  # for a kernel in a backward pass: the line that made its autograd node
    log: Location | None = None
    listing: Listing | None = None
    losses: list[tuple[int, float]] | None = None  # the finite losses up to the fault, each after its step
    chain: list[Hop] | None = None  # from the origin to the harm
    race: Race | None = None


class Note(Struct):
    """One claim: a piece of evidence, a consequence or a warning."""

    text: str
    label: str | None = None  # a word or two for the report's left column
    certainty: Certainty = Certainty.OBSERVED
    log: Location | None = None
    count: int = 1  # how many repeats were folded into this one
    lines: list[str] = []  # an excerpt or a small table, shown verbatim under the text


class Step(Struct, frozen=True):
    """What to do next. A command is quoted for a POSIX shell."""

    text: str
    command: str | None = None
    action: Action | None = None


class Reproducer(Struct):
    path: str
    confirmed: bool = False
