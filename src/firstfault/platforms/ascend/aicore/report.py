"""Parse one AI Core's error report, as the runtime prints it."""

import re
from enum import IntEnum

from msgspec import Struct

_HEX = r"(?:0x[0-9a-fA-F]{1,16}|0)\b"
_ANCHOR = re.compile(r"core id is (\d{1,4}), error code = (0x[0-9a-fA-F]{1,16}\b|\d{1,4}(?:, \d{1,4})*\b)")
_DEVICE = re.compile(r"device\((?:D-die, )?(?:chipId[:=] ?)?(\d{1,4})(?:, ?dieId[:=] ?(\d{1,4}))?\)", re.IGNORECASE)
_SERIAL = re.compile(r"serial number is (\d{1,19})")
_VECTOR = re.compile(r"\baivec(?:tor)? error")
_REGISTER = re.compile(rf"\b([a-z][a-z0-9_ ]{{1,20}}): ?({_HEX})(?:,({_HEX}))?")
_WORDS = re.compile(rf"errcode:\(({_HEX}), ?({_HEX}), ?({_HEX})\)")
_TEXT = re.compile(r"(?:errorStr: |error string = )(.*?) ?(?:fixp_error0|subErrType|dump info:|\[FUNC:|$)")
_BLOCK = re.compile(r"\bblk:(\d{1,10})")
_SECOND_TASK = re.compile(r"second taskid: ?(\d{1,10}), second streamid: ?(\d{1,10}), isconcurrentexe: ?1")
_SCALAR_ERRORS = range(256, 320)


class Generation(IntEnum):
    FIRST = 1  # 310, 310P, 910A: one 64-bit mask
    SECOND = 2  # A2 (910B), A3: a mask of three words, on a second line
    THIRD = 3  # 950: a list of decimal numbers


class CoreReport(Struct, kw_only=True):
    generation: Generation
    core: int | None = None
    chip: int | None = None  # physical, unlike the device id of the process
    die: int | None = None
    serial: int | None = None  # the device's count of its errors
    vector: bool = False  # a vector core, not a cube or a unified one
    code: str = "0"  # as printed
    words: tuple[int, int, int] | None = None  # the whole mask of the second generation
    text: str | None = None  # the runtime's own words for the error
    registers: dict[str, int] = {}  # by their printed names, without "error info"
    block: int | None = None
    concurrent_task: tuple[int, int] | None = None  # stream and task, where a second task on the core is to blame


def parse(line: str) -> CoreReport | None:
    """Read a core's line. Only the core id and the code are the same in every release, so the rest is optional."""
    anchor = _ANCHOR.search(line)
    if not anchor:
        return None
    opening, rest = line[: anchor.start()], line[anchor.end() :]
    device, serial = _DEVICE.search(opening), _SERIAL.search(opening)
    report = CoreReport(
        generation=_generation(anchor[2], rest, single_die=device is not None and device[2] is None),
        core=int(anchor[1]),
        chip=int(device[1]) if device else None,
        die=int(device[2]) if device and device[2] else None,
        serial=int(serial[1]) if serial else None,
        vector=bool(_VECTOR.search(opening)),
        code=anchor[2],
    )
    extend(report, rest)
    _blame_concurrent_task(report, rest)
    return report


def from_extension(code: str) -> CoreReport:
    """A core whose first line is missing, from the code on its second: three words, or a list of numbers."""
    if code.startswith("0") or "x" in code:
        return CoreReport(generation=Generation.SECOND, code=code.partition(",")[0])
    return CoreReport(generation=Generation.THIRD, code=code)


def extend(report: CoreReport, line: str) -> None:
    """Add the fields of a line. Registers that the report already has are kept."""
    for name, low, high in _REGISTER.findall(line):
        name = name.removesuffix(" info").removesuffix(" error") if name.endswith(" info") else name
        report.registers.setdefault(name, int(low, 16))
        if high:
            report.registers.setdefault(f"{name} high", int(high, 16))
    if report.generation is Generation.SECOND and (words := _WORDS.search(line)):
        report.words = (int(words[1], 16), int(words[2], 16), int(words[3], 16))
    if text := _TEXT.search(line):
        report.text = text[1].strip() or None
    if block := _BLOCK.search(line):
        report.block = int(block[1])


def _generation(code: str, registers: str, *, single_die: bool) -> Generation:
    if "su error info" in registers or "sc error info" in registers or not code.startswith("0"):
        return Generation.THIRD
    return Generation.FIRST if single_die else Generation.SECOND


def numbers(report: CoreReport) -> list[int]:
    """The error bits that are set, or on the third generation the error numbers."""
    if report.generation is Generation.THIRD and not report.code.startswith("0x"):
        listed = [int(number) for number in report.code.split(",")]
        # 0 is a real error there, and also what a core with no error prints.
        return listed if listed != [0] or "L0A" in (report.text or "").upper() else []
    if report.words:
        low, middle, high = report.words
        mask = low | middle << 64 | ((high >> 32) << 17 | high & 0x1FFFF) << 128
    else:
        mask = int(report.code.partition(",")[0], 16)
    return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]


def _blame_concurrent_task(report: CoreReport, line: str) -> None:
    """The newest chips start a task before the last has drained, and a scalar error is then the newcomer's."""
    task = _SECOND_TASK.search(line)
    if task and "second pc start" in report.registers and any(n in _SCALAR_ERRORS for n in numbers(report)):
        report.concurrent_task = (int(task[2]), int(task[1]))
        report.registers["pc start"] = report.registers["second pc start"]
