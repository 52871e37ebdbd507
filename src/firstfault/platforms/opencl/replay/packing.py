"""Turn the files of native/recorder/opencl/checks/inspect/capture.c into a capsule."""

import re
import shutil
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from firstfault.capsules.format import SCRIPT, Capsule, CapturedBuffer
from firstfault.capsules.taken import Taken
from firstfault.model.fault import Argument, Location
from firstfault.model.wording import counted
from firstfault.platforms.opencl.recording.arguments import ArgumentKind, Parameter, shown
from firstfault.platforms.opencl.recording.process import Build, Tables, groups_of
from firstfault.platforms.opencl.replay.details import Details, ScriptArgument
from firstfault.platforms.opencl.replay.includes import copy_includes, without_search_folders

SOURCE, BINARY = "program.cl", "program.bin"
OWN_SCRIPT = Path(__file__).with_name("script.py")
UNWRITTEN_WORD = 0xFFF9C3D7  # as in native/recorder/opencl/checks/inspect/inspect.h
_MOST_GAPS = 4096
_GLOBAL_VARIABLE = re.compile(rb"^(?:static\s+)?(?:__)?global\s[^(),;*]*[=;]", re.M)
# pyopencl's scans, reductions and generators
_PYOPENCLS_OWN = re.compile(rb"\b(psc_LID_0|PCL_GROUP_SIZE|pyopencl-random123)\b")
_COPIES = {
    "clCreateBuffer": "the host's data, as the buffer was created",
    "clCreateBufferWithProperties": "the host's data, as the buffer was created",
    "clEnqueueMapBuffer": "the host, through a mapping",
    "clEnqueueWriteBuffer": "a copy from the host",
    "clEnqueueWriteBufferRect": "a copy from the host",
    "clEnqueueFillBuffer": "a fill",
}


class _Argument(Struct):
    kind: ArgumentKind
    size: int
    value: str
    span: int = -1
    offset: int = 0
    write_only: bool = False


class _Span(Struct):
    """Its last writer, and whether it was filled with the mark of unwritten bytes."""

    call: int
    kernel: int
    launch: int
    file: int
    line: int
    is_marked: bool


class _Launch(Struct):
    device: int
    offset: list[int]
    arguments: list[_Argument]
    spans: list[_Span]


def pack(taken: Taken, capsule: Capsule) -> None:
    tables, row = Tables(taken.recording), taken.row
    launch = msgspec.json.decode((taken.folder / "launch.json").read_bytes(), type=_Launch)
    build, parameters = tables.signature(row.kernel)
    device, dimensions = tables.devices[launch.device], len(launch.offset)
    capsule.device, capsule.driver = device.name, f"{device.platform} {device.driver}"
    capsule.grid, capsule.block = groups_of(row.grid, row.block)

    named = [each._replace(name=each.name or f"argument{index}") for index, each in enumerate(parameters)]
    pairs = list(zip(named, launch.arguments, strict=True))
    capsule.buffers = [
        _buffer(taken, capsule, tables, index, span, [pair for pair in pairs if pair[1].span == index])
        for index, span in enumerate(launch.spans)
    ]
    capsule.arguments = [_described(index, *pair, capsule.buffers) for index, pair in enumerate(pairs)]
    details = Details(
        options=_add_program(taken, capsule, tables.source_file(build), build),
        global_size=list(row.grid[:dimensions]),
        local_size=list(row.block[:dimensions]) if all(row.block) else None,
        offset=launch.offset if any(launch.offset) else None,
        arguments=[_for_script(*pair) for pair in pairs],
    )
    capsule.details = msgspec.to_builtins(details)
    shutil.copyfile(OWN_SCRIPT, capsule.path / SCRIPT)


def _add_program(taken: Taken, capsule: Capsule, source: Path | None, build: Build | None) -> str:
    """Returns the build's options."""
    options = (build.options if build else None) or ""
    if source and build:
        shutil.copyfile(source, capsule.path / SOURCE)
        left_out = copy_includes(source, options, Path(build.folder or "/"), capsule.path / "include")
        capsule.missing += [f"the header {name}" for name in left_out]
        capsule.is_library = bool(_PYOPENCLS_OWN.search(source.read_bytes()))
        if _GLOBAL_VARIABLE.search(source.read_bytes()):
            capsule.missing.append("the values of the program's global variables")
        return without_search_folders(options)
    if (taken.folder / BINARY).exists():
        shutil.move(taken.folder / BINARY, capsule.path / BINARY)
    capsule.missing.append("the source, so it runs only on the same kind of device and under no checker")
    return ""


def _buffer(
    taken: Taken, capsule: Capsule, tables: Tables, index: int, span: _Span, users: list[tuple[Parameter, _Argument]]
) -> CapturedBuffer:
    parameter = max(users, key=lambda pair: pair[1].size)[0]
    stem = re.sub(r"\W", "_", parameter.name)

    def moved(suffix: str) -> str:
        name = f"buffers/{stem}{suffix}.bin"
        (capsule.path / "buffers").mkdir(exist_ok=True)
        shutil.move(taken.folder / f"{index}{suffix}.bin", capsule.path / name)
        return name

    path = capsule.path / (file := moved(""))
    size = path.stat().st_size
    dtype = np.dtype(parameter.element) if parameter.element else None
    buffer = CapturedBuffer(name=parameter.name, file=file, size=size)
    buffer.dtype = dtype.name if dtype and not size % dtype.itemsize and "3" not in parameter.type else None
    buffer.is_input = False if all(given.write_only for _, given in users) else True if parameter.qualifier else None
    buffer.unwritten = unwritten_ranges(path) if span.is_marked else []
    buffer.written_by, buffer.writer_is_certain = _writer(tables, span), not span.kernel
    buffer.writer = (tables.name(span.kernel), span.launch) if span.kernel else None
    if (taken.folder / f"{index}-first.bin").exists():
        buffer.results = [moved("-first"), moved("-second")]
    return buffer


def unwritten_ranges(file: Path) -> list[tuple[int, int]]:
    """The words that still hold the mark. Where there are too many runs of them, the longest."""
    words = np.memmap(file, np.uint8, "r")
    marked = words[: len(words) // 4 * 4].view("<u4") == UNWRITTEN_WORD
    runs = 4 * np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)
    longest = np.sort(np.argsort(runs[:, 0] - runs[:, 1], kind="stable")[:_MOST_GAPS])
    return [(start, end) for start, end in runs[longest].tolist()]


def _writer(tables: Tables, span: _Span) -> str | None:
    if not (call := tables.recording.text(span.call)):
        return None
    what = _COPIES.get(call, "a copy on the device")
    if span.kernel:
        what = f"launch {span.launch:,}, {tables.name(span.kernel)}"
    return f"{what}, from {Location(tables.recording.text(span.file), span.line)}" if span.file else what


def _described(index: int, parameter: Parameter, given: _Argument, buffers: list[CapturedBuffer]) -> Argument:
    argument = Argument(index=index, name=parameter.name, value="NULL")
    if given.kind is ArgumentKind.BUFFER:
        argument.value = buffers[given.span].name + (f" + {given.offset:,} bytes" if given.offset else "")
        argument.points_to = f"a buffer of {counted(given.size, 'byte')}"
    elif given.kind is ArgumentKind.LOCAL:
        argument.value = f"{counted(given.size, 'byte')} of local memory"
    elif given.kind is ArgumentKind.VALUE:
        argument.value = shown(parameter, bytes.fromhex(given.value))
    return argument


def _for_script(parameter: Parameter, given: _Argument) -> ScriptArgument:
    argument = ScriptArgument(parameter.name, parameter.type, bytes=given.value or None)
    if given.kind is ArgumentKind.BUFFER:
        argument.buffer, argument.offset, argument.size = given.span, given.offset, given.size
    elif given.kind is ArgumentKind.LOCAL:
        argument.local = given.size
    return argument
