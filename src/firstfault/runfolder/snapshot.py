"""A snapshot of a stalled job: every process and thread, where it is, and the system call that it is blocked in."""

import json
from pathlib import Path

import msgspec
from msgspec import Struct

from firstfault.storage.private import write_private

SNAPSHOT = "snapshot.json"
_FORMAT = "firstfault-snapshot"
_VERSION = 1


class DamagedSnapshot(Exception):
    """The message says why it cannot be read."""


class Frame(Struct, frozen=True, omit_defaults=True):
    file: str
    line: int
    function: str
    text: str | None = None
    acquires: str | None = None  # the lock that this line takes, as the source spells it
    holds: tuple[str, ...] = ()  # the objects of the `with` blocks around this line


class OpenFile(Struct, omit_defaults=True):
    """What a thread is blocked on."""

    name: str  # as /proc shows it: a path, `pipe:[12]` or `socket:[34]`
    peers: list[int] = []  # the processes that have the other end of a pipe, or hold a file's lock


class Thread(Struct, kw_only=True, omit_defaults=True):
    id: int
    name: str = ""  # the kernel's
    python_name: str | None = None
    state: str = "S"  # the kernel's letter
    cpu_seconds: float = 0
    moved: bool = False  # it ran while the snapshot was being taken
    left_its_line: bool = False  # and its Python stack changed
    call: str | None = None  # the system call
    timed: bool = False  # which has a time limit
    shared: bool = False  # a futex that other processes can wake
    awaited: int | None = None  # the thread that owns the mutex or is being joined, or the child process
    files: list[OpenFile] = []
    has_gil: bool = False
    frames: list[Frame] = []  # innermost first
    native: list[str] = []  # innermost first, as `symbol (library)`


class Process(Struct, kw_only=True, omit_defaults=True):
    pid: int
    parent: int = 0
    name: str = ""
    rank: int | None = None
    world_size: int | None = None
    forked: bool = False  # and it has not called exec since
    did_io: bool = False  # while the snapshot was being taken
    busy: float = 0  # the cores that it used meanwhile
    handled_signals: int = 0  # a mask: bit 0 is signal 1
    uses_gpu: bool = False
    denied: bool = False  # its stacks and system calls may not be read
    error: str | None = None  # why else it has no stacks
    threads: list[Thread] = []  # the main thread first


class Snapshot(Struct, kw_only=True):
    format: str = _FORMAT
    version: int = _VERSION
    time: float  # Unix seconds
    roots: list[int]
    still_since: float | None = None  # when the job last made a collective or a launch
    ptrace_scope: int | None = None  # Yama's
    processes: list[Process] = []


def encode_snapshot(snapshot: Snapshot) -> bytes:
    # The standard encoder, unlike msgspec's, keeps the undecodable bytes of a file name.
    return json.dumps(msgspec.to_builtins(snapshot)).encode()


def decode_snapshot(content: bytes, name: object = "the snapshot") -> Snapshot:
    try:
        fields = json.loads(content)
        if fields["version"] > _VERSION:
            raise DamagedSnapshot(f"{name} is of version {fields['version']}; upgrade firstfault to read it")
        snapshot = msgspec.convert(fields, Snapshot)
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise DamagedSnapshot(f"{name} is damaged: {error}") from error
    snapshot.processes = [process for process in snapshot.processes if process.threads]
    return snapshot


def save_snapshot(snapshot: Snapshot, path: Path) -> None:
    draft = path.with_suffix(".new")
    write_private(draft, encode_snapshot(snapshot))
    draft.replace(path)


def load_snapshot(path: Path) -> Snapshot | None:
    try:
        return decode_snapshot(path.read_bytes(), path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise DamagedSnapshot(f"{path} cannot be read: {error.strerror}") from error
