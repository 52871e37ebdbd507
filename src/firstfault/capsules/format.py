"""Read and write the capsule folder. The manifest is written last and lists every file, to detect a partial copy."""

import json
import stat
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
from msgspec import Struct

from firstfault.model.errors import InputError
from firstfault.model.fault import Argument, Dim3, Fault, Location
from firstfault.model.wording import rounded_size
from firstfault.storage.private import make_private

MANIFEST = "capsule.json"
SCRIPT = "replay.py"
_README = "README.txt"
_FORMAT = "firstfault-capsule"
_VERSION = 1
_LARGEST_MANIFEST = 64 << 20

_ABOUT = """\
One launch of {kernel}, captured by firstfault{on}.

This folder holds the code, and the data that the launch was given ({size}).
That is its owner's data: look before you share it.

{usage}
"""
_USAGE = f"""\
    python3 {SCRIPT}             runs the launch, without firstfault
    firstfault replay --check .   runs it under a checker, for the line and thread"""


class CapturedBuffer(Struct, kw_only=True):
    """Memory that the launch could reach, as it was before the launch ran."""

    name: str  # unique in its capsule
    file: str  # the raw bytes
    size: int
    dtype: str | None = None  # as NumPy or ml-dtypes names it, where the kernel's signature says
    is_input: bool | None = None  # False if the kernel cannot read it
    unwritten: list[tuple[int, int]] | None = None  # (start, end) of the bytes that nothing had written, if known
    written_by: str | None = None  # in words: "launch 3, make_index, from train.py:9"
    writer: tuple[str, int] | None = None  # the symbol and number of that launch, if it is worth checking
    writer_is_certain: bool = True  # False if it was only given the buffer, and may not have written it
    writer_may_overlap: bool = False  # it was on another stream or queue, and may not have finished
    results: list[str] = []  # the files of its bytes after each run, for a launch that disagreed with itself
    expected: str | None = None  # the file of its right bytes afterwards, for a launch that a driver gets wrong


class Manifest(Struct, kw_only=True):
    kind: str  # the folder in platforms/ that replays it
    kernel: str  # as a verdict names it
    device: str | None = None
    driver: str | None = None
    grid: Dim3 | None = None  # in blocks or work-groups
    block: Dim3 | None = None
    launch: int | None = None  # its number in its process
    launched_from: Location | None = None
    in_graph: bool = False
    is_library: bool = False  # the kernel is a vendor's or a framework's, and not the user's
    always_varies: bool = False  # in its program, no two of several runs on the same inputs agreed
    arguments: list[Argument] = []
    buffers: list[CapturedBuffer] = []
    missing: list[str] = []  # what the launch may need and the capsule lacks, such as "textures"
    fault: Fault | None = None  # how it failed in its program
    how_to_run: str | None = None  # for a kind that `replay` cannot run: a sentence that says what does
    details: dict[str, Any] = {}  # the kind's own
    files: dict[str, int] = {}  # every file's size


class Capsule(Manifest, kw_only=True):
    path: Path

    @property
    def size(self) -> int:
        return sum(self.files.values())

    def file(self, name: str) -> Path:
        """Resolve a name in the manifest to a path. Always use this: it refuses a path outside the folder."""
        if name not in self.files:
            raise _damaged(self.path, f"it names {name}, which is not among its files")
        return self.path / name

    def seal(self) -> "Capsule":
        """Write the manifest, once every other file is in the folder. Call it again after changing a field."""
        self._list_files()
        on = f" on {self.device}" if self.device else ""
        about = _ABOUT.format(kernel=self.kernel, on=on, size=rounded_size(self.size), usage=self.how_to_run or _USAGE)
        (self.path / _README).write_text(about, errors="replace")
        fields = msgspec.to_builtins({name: getattr(self, name) for name in Manifest.__struct_fields__})
        draft = self.path / f"{MANIFEST}.new"
        draft.write_text(json.dumps({"format": _FORMAT, "version": _VERSION, **fields}, indent=1) + "\n")
        draft.replace(self.path / MANIFEST)
        make_private(self.path)
        return self

    def _list_files(self) -> None:
        found = {path.relative_to(self.path).as_posix(): path for path in sorted(self.path.rglob("*"))}
        # Mail and version control change the line ends of these, and `replay` reads none of them.
        unlisted = (MANIFEST, _README, SCRIPT)
        self.files = {name: p.stat().st_size for name, p in found.items() if p.is_file() and name not in unlisted}


def is_capsule(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def open_capsule(path: Path) -> Capsule:
    """Read a capsule's folder, or its manifest. It may be a stranger's, so nothing in it is run or written."""
    folder = (path.parent if path.name == MANIFEST else path).absolute()
    fields = _manifest_of(folder)
    try:
        manifest = msgspec.convert(fields, Manifest, str_keys=True)
    except msgspec.ValidationError as error:
        raise _damaged(folder, f"{MANIFEST}: {error}") from error
    capsule = Capsule(path=folder, **msgspec.structs.asdict(manifest))
    for name, size in capsule.files.items():
        _check_file(folder, name, size)
    for buffer in capsule.buffers:
        names = (buffer.file, buffer.expected, *buffer.results)
        if any(capsule.file(name).stat().st_size != buffer.size for name in filter(None, names)):
            raise _damaged(folder, f"buffer {buffer.name} and its file differ in size")
    return capsule


def _manifest_of(folder: Path) -> dict[str, Any]:
    manifest = folder / MANIFEST
    try:
        if not folder.exists():
            raise InputError(f"{folder} does not exist")
        if not folder.is_dir():
            raise InputError(f"{folder} is a file, and a capsule is a folder", fix="if it is an archive, unpack it")
        if not manifest.is_file():
            inner = sorted(folder.glob(f"*/{MANIFEST}"))
            fix = f"try {inner[0].parent}" if inner else "`firstfault diagnose -- COMMAND` makes one"
            raise InputError(f"{folder} is not a capsule, or is cut off: it has no {MANIFEST}", fix=fix)
        if manifest.stat().st_size > _LARGEST_MANIFEST:
            raise _damaged(folder, f"{MANIFEST} is larger than {rounded_size(_LARGEST_MANIFEST)}")
        fields = json.loads(manifest.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {manifest}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        if isinstance(error, InputError):
            raise
        raise _damaged(folder, f"{MANIFEST} is not complete JSON") from error
    if not isinstance(fields, dict) or fields.get("format") != _FORMAT or not isinstance(fields.get("version"), int):
        raise InputError(f"{manifest} is not a firstfault capsule's manifest")
    if fields["version"] > _VERSION:
        raise InputError(
            f"{folder} is a capsule of version {fields['version']}, and this firstfault reads up to version {_VERSION}",
            fix="upgrade firstfault",
        )
    return fields


def _check_file(folder: Path, name: str, size: int) -> None:
    parts = PurePosixPath(name)
    if parts.is_absolute() or ".." in parts.parts or str(parts) != name or "\0" in name:
        raise _damaged(folder, f"the name {name} leads out of its folder")
    try:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise _damaged(folder, f"{name} is a link that leads out of its folder")
        found = (folder / name).stat()
    except (OSError, RuntimeError) as error:
        raise _damaged(folder, f"{name} is missing") from error
    if not stat.S_ISREG(found.st_mode):
        raise _damaged(folder, f"{name} is not a plain file")
    if found.st_size != size:
        raise _damaged(folder, f"{name} has {found.st_size:,} bytes, and should have {size:,}")


def _damaged(folder: Path, how: str) -> InputError:
    return InputError(
        f"the capsule {folder} is cut off or damaged: {how}", fix="copy the whole folder again, as binary"
    )
