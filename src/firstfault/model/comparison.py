"""How two results differ. An index is a list with one number for each axis, counted from 0."""

from msgspec import Struct

from firstfault.model.cause import Word


class Where(Word):
    ALL = "all"
    HEAD = "head"
    TAIL = "tail"
    SLICE = "slice"  # whole rows, columns or planes, or solid blocks
    PERIODIC = "periodic"
    ISOLATED = "isolated"
    SCATTERED = "scattered"


class How(Word):
    ZERO = "zero"
    OFFSET = "offset"
    SCALE = "scale"
    MOVED = "moved"
    BIT_FLIP = "bit-flip"
    PRECISION = "precision"
    OVERFLOW = "overflow"
    FLUSHED = "flushed"
    NAN = "nan"
    OTHER = "other"


class Similarity(Word):
    STRONG = "strong"
    WEAK = "weak"
    DIFFERENT = "different"


class Repeats(Word):
    """What several actual results say of the error."""

    SAME = "same"  # the same wrong values in the same places
    SAME_PLACES = "same-places"  # but other values
    MOVES = "moves"
    INTERMITTENT = "intermittent"  # some results are right


class AppliedTolerance(Struct, kw_only=True):
    rule: str  # "default", "given" or "exact"
    rtol: float | None = None
    atol: float | None = None
    ulp: int | None = None


class WorstError(Struct, kw_only=True):
    error: float | int
    index: list[int]
    expected: str  # as text, since JSON has no complex numbers and rounds large integers
    actual: str


class ErrorMap(Struct, kw_only=True):
    """The result as a grid of at most 32 × 64 cells, whatever its size.

    The values are laid out in C order in rows of `row_length`: the last axis, or a fold of a flat result.
    """

    row_length: int
    folded: bool
    cell: tuple[int, int]  # the rows and columns that one cell covers
    shares: list[list[float | None]]  # of each cell's values that are wrong; None past the end
    estimated: bool = False  # from a sample, as there were too many wrong values to place each


class RecordCounts(Struct, kw_only=True):
    """One type of record. Each pair counts the expected side, then the actual."""

    type: str
    good: tuple[int, int]  # matched
    bad: tuple[int, int]  # a counterpart is there, but out of tolerance
    ugly: tuple[int, int]  # no counterpart


class Entry(Struct, kw_only=True):
    """One of the named arrays or files of a result that holds several."""

    name: str
    agrees: bool
    summary: str
    count: int | None = None
    where: Where | None = None
    how: How | None = None


class Comparison(Struct, kw_only=True):
    """The details are those of the worst entry, and of the first actual result that differs."""

    count: int | None = None  # of wrong values, lines or records
    total: int | None = None
    shape: list[int] | None = None
    first: list[int] | None = None
    last: list[int] | None = None
    where: Where | None = None
    period: int | None = None
    boundary: int | None = None  # the flat index at which a tail begins or a head ends
    how: How | None = None
    worst_absolute: WorstError | None = None
    worst_relative: WorstError | None = None
    worst_ulp: WorstError | None = None
    tolerance: AppliedTolerance | None = None
    map: ErrorMap | None = None
    entry: str | None = None
    entries: list[Entry] | None = None
    repeats: Repeats | None = None
    similarity: Similarity | None = None
    matched: tuple[int, int] | None = None
    overflowed: bool | None = None
    records: list[RecordCounts] | None = None
