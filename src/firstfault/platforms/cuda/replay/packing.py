"""Pack the files that native/recorder/cuda/checks/capture/saving.c wrote into a capsule."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from firstfault.capsules.format import SCRIPT, Capsule, CapturedBuffer
from firstfault.capsules.taken import Taken
from firstfault.model.fault import Dim3
from firstfault.model.wording import counted
from firstfault.platforms.cuda.demangle import demangle
from firstfault.platforms.cuda.dump import Parameter
from firstfault.platforms.cuda.dump.arguments import describe_arguments
from firstfault.platforms.cuda.recording.process import Device
from firstfault.platforms.cuda.replay.details import Details, Placement
from firstfault.platforms.cuda.replay.history import History, Touch, is_read_only, layout_of, plain_type

_DTYPES = {
    **dict.fromkeys(["float", "float2", "float3", "float4"], "float32"),
    **dict.fromkeys(["double", "double2", "double4"], "float64"),
    **dict.fromkeys(["__half", "__half2", "c10::Half", "cutlass::half_t"], "float16"),
    **dict.fromkeys(["__nv_bfloat16", "__nv_bfloat162", "c10::BFloat16", "cutlass::bfloat16_t"], "bfloat16"),
    **dict.fromkeys(["int", "int2", "int3", "int4"], "int32"),
    **dict.fromkeys(["long", "long long"], "int64"),
    **dict.fromkeys(["unsigned long", "unsigned long long"], "uint64"),
    "unsigned int": "uint32",
    "short": "int16",
    "unsigned short": "uint16",
    "signed char": "int8",
    "unsigned char": "uint8",
    "bool": "uint8",
}
_IMAGE_SUFFIXES = {b"\x7fELF": "cubin", b"\x50\xed\x55\xba": "fatbin"}
_SMALLEST_POOL = 2 << 20


class _Region(Struct):
    address: int
    size: int
    call: int
    from_python: bool
    freed: bool
    gone: bool  # freed, and not by a pool that keeps the memory
    variable: str
    exact: bool
    holds_pointers: bool


class _Raw(Struct):
    device: int
    shared_bytes: int
    static_shared_bytes: int
    stack_bytes: int
    cooperative: bool
    cluster: Dim3
    is_library: bool
    globals_unknown: bool
    textures: bool
    poisoned: bool
    always_varies: bool
    parameters: str
    regions: list[_Region]
    touches: list[Touch]


class _Pointer(Struct):
    """A word among the parameters that points into a region."""

    argument: int
    offset: int  # among all the parameters
    is_plain: bool
    region: int


def pack(taken: Taken, capsule: Capsule) -> None:
    raw = msgspec.json.decode((taken.folder / "launch.json").read_bytes(), type=_Raw)
    parameters = bytes.fromhex(raw.parameters)
    layout = layout_of(taken.recording, taken.row.kernel)
    pointers = list(_pointers(parameters, layout, raw.regions))
    capsule.kernel, capsule.is_library = demangle(taken.symbol), raw.is_library
    capsule.always_varies = raw.always_varies
    capsule.arguments = describe_arguments(taken.symbol, [Parameter(*each) for each in layout], parameters)
    if raw.textures:
        capsule.missing.append("textures and surfaces, if the kernel uses any")
    if raw.globals_unknown:
        capsule.missing.append("its module's variables, which could not be listed")
    for device in taken.recording.rows("cuda-devices", Device):
        if device.index == raw.device:
            capsule.device = f"{device.name} (sm_{device.architecture})"
            capsule.driver = f"CUDA {device.driver_version // 1000}.{device.driver_version % 1000 // 10}"

    places = _add_buffers(taken, capsule, raw, pointers)
    for pointer in (pointer for pointer in pointers if pointer.is_plain):
        buffer = capsule.buffers[pointer.region]
        state = "freed " if raw.regions[pointer.region].freed else ""
        capsule.arguments[pointer.argument].points_to = f"a {state}buffer of {counted(buffer.size, 'byte')}"
    capsule.buffers.sort(key=lambda buffer: (not buffer.name.startswith("argument"), len(buffer.name), buffer.name))
    capsule.details = msgspec.to_builtins(
        Details(
            symbol=taken.symbol,
            image=_move_image(taken.folder / "image", capsule.path),
            device=raw.device,
            parameters=raw.parameters,
            layout=layout,
            shared_bytes=raw.shared_bytes,
            static_shared_bytes=raw.static_shared_bytes,
            stack_bytes=raw.stack_bytes,
            cooperative=raw.cooperative,
            cluster=raw.cluster,
            pointers_are_plain=all(p.is_plain for p in pointers) and not any(r.holds_pointers for r in raw.regions),
            places=places,
        )
    )
    shutil.copyfile(Path(__file__).with_name("script.py"), capsule.path / SCRIPT)


def _pointers(parameters: bytes, layout: list[tuple[int, int]], regions: list[_Region]) -> Iterator[_Pointer]:
    highest_first = sorted(enumerate(regions), key=lambda each: -each[1].address)
    for argument, (start, size) in enumerate(layout):
        for offset in range(start + -start % 8, start + size - 7, 8):
            word = int.from_bytes(parameters[offset : offset + 8], "little")
            found = next((i for i, region in highest_first if 0 <= word - region.address <= region.size), None)
            if found is not None:
                yield _Pointer(argument, offset, size == 8, found)


def _add_buffers(taken: Taken, capsule: Capsule, raw: _Raw, pointers: list[_Pointer]) -> dict[str, Placement]:
    (capsule.path / "buffers").mkdir()
    layout = layout_of(taken.recording, taken.row.kernel)
    # Code may rightly use a tensor that its pool has taken back, so that counts only if the guards said so.
    used_freed_memory = bool(capsule.fault and capsule.fault.buffer and capsule.fault.buffer.freed)
    places = {}
    for index, region in enumerate(raw.regions):
        given = [pointer for pointer in pointers if pointer.region == index]
        types = {plain_type(taken.symbol, layout, pointer.offset) for pointer in given}
        may_be_pool = region.from_python and not region.exact and region.size >= _SMALLEST_POOL
        name, stem = _names(index, region, given, layout)
        buffer = CapturedBuffer(name=name, file=f"buffers/{stem}.bin", size=region.size)
        (taken.folder / f"{index}.bin").rename(capsule.path / buffer.file)
        for result in sorted(taken.folder.glob(f"{index}.result*")):
            buffer.results.append(f"buffers/{stem}{result.suffix}.bin")
            result.rename(capsule.path / buffer.results[-1])
        dtypes = {_DTYPES.get((each or "").removesuffix("*").removesuffix(" const")) for each in types}
        buffer.dtype = dtypes.pop() if len(dtypes) == 1 and not may_be_pool else None
        buffer.is_input = True if types and all(map(is_read_only, types)) else None

        # In a pool, only what was done at the launch's own pointers says anything about its tensors.
        starts = {int.from_bytes(bytes.fromhex(raw.parameters)[p.offset : p.offset + 8], "little") for p in given}
        touches = [t for t in raw.touches if t.region == index and (not may_be_pool or t.address in starts)]
        history = History(taken.recording, touches)
        history.name_writer(buffer)
        if region.variable and buffer.written_by:
            buffer.written_by += ", unless a kernel has written it since"
        if not may_be_pool and not region.variable:
            call, file = taken.recording.text(region.call), capsule.path / buffer.file
            buffer.unwritten = history.unwritten(buffer, region.address, file, call=call, poisoned=raw.poisoned)
        capsule.buffers.append(buffer)
        places[name] = Placement(
            was_at=region.address,
            variable=region.variable or None,
            holds_pointers=region.holds_pointers,
            may_be_pool=may_be_pool,
            freed=region.gone or (region.freed and used_freed_memory),
        )
    return places


def _names(index: int, region: _Region, given: list[_Pointer], layout: list[tuple[int, int]]) -> tuple[str, str]:
    """What to call a region, and its file."""
    if region.variable:
        return f"variable {demangle(region.variable)}", f"variable{index}"
    if not given:
        return f"indirect buffer {index}", f"indirect{index}"
    pointer = min(given, key=lambda pointer: not pointer.is_plain)
    if pointer.is_plain:
        return f"argument {pointer.argument}", f"argument{pointer.argument}"
    within = pointer.offset - layout[pointer.argument][0]
    return f"argument {pointer.argument}+{within}", f"argument{pointer.argument}+{within}"


def _move_image(image: Path, folder: Path) -> str:
    with image.open("rb") as file:
        name = f"code.{_IMAGE_SUFFIXES.get(file.read(4), 'ptx')}"
    image.rename(folder / name)
    return name
