"""Where a job's threads were, and its ranks' collectives side by side. Neither grows with the size of the job."""

from msgspec import Struct

from firstfault.model.fault import Location


class StackGroup(Struct, kw_only=True):
    """Threads that are at the same place, and wait for the same thing."""

    ranks: list[int]
    thread: str  # "main thread", "DataLoader worker", "thread uploader"
    count: int  # of threads
    pid: int  # of the first of them
    host: str | None = None
    frames: list[Location] = []  # Python's, innermost first
    native_frames: list[str] = []  # of one of the threads, innermost first
    waits_for: str | None = None  # None while it is running


class CallRow(Struct, kw_only=True):
    number: int
    calls: list[str | None]  # for each column; None where those ranks made no such call
    sources: list[Location | None]
    differs: bool = False


class SideBySide(Struct, kw_only=True):
    """One group's last collectives, up to where its ranks part. Ranks that did the same share a column."""

    group: str
    columns: list[str]  # "ranks 0, 2"
    rows: list[CallRow]
