"""Read compute-sanitizer's reports. Each is a headline and its indented lines, all behind a row of equals signs."""

import re

from msgspec import Struct

from firstfault.model.fault import Dim3, Location
from firstfault.platforms.cuda.demangle import short_name
from firstfault.platforms.cuda.dump.sources import users_frame
from firstfault.platforms.cuda.replay.running import dim3

_MARK = "========= "
_NOT_A_REPORT = re.compile(r"COMPUTE-SANITIZER|(ERROR|RACECHECK|LEAK) SUMMARY|Program hit|Target application returned")
_TRIPLE = r"\(\d+,\d+,\d+\)"
_THREAD = re.compile(rf"by thread ({_TRIPLE}) in block ({_TRIPLE})")
_BLOCK = re.compile(rf"in block ({_TRIPLE})")
_RACER = re.compile(rf"(Read|Write) Thread ({_TRIPLE})(?: \(block rank \d+\))? at (.*)")
_FRAME = re.compile(r"(?:at|Device Frame:) ?(.*)")
_CODE = re.compile(
    r"(?P<function>.*?)(?:\+(?P<pc>0x[0-9a-f]+))?(?: \[0x[0-9a-f]+\])?(?: in (?P<file>.+):(?P<line>\d+))?"
)
_ADDRESS = re.compile(r"(?:Address|Access (?:to|at)|at __shared__) (0x[0-9a-f]+)")


class Access(Struct, kw_only=True):
    """What one thread did, and where in the code."""

    verb: str | None = None  # in a race: "read" or "wrote"
    thread: Dim3 | None = None
    kernel: str | None = None  # the short name of the outermost function
    pc_offset: int | None = None
    frames: list[Location] = []  # from the innermost

    @property
    def source(self) -> Location | None:
        return users_frame(self.frames)


class Report(Struct, kw_only=True):
    headline: str
    lines: list[str] = []
    accesses: list[Access] = []
    block: Dim3 | None = None
    address: int | None = None

    @property
    def text(self) -> str:
        return "\n".join([self.headline, *self.lines])


def read_reports(printed: str) -> list[Report]:
    reports: list[Report] = []
    for line in printed.splitlines():
        text = line.partition(_MARK)[2].rstrip()
        if text.startswith(" ") and reports:
            reports[-1].lines.append(text.strip())
        elif text:
            reports.append(Report(headline=text))
    return [_filled(report) for report in reports if not _NOT_A_REPORT.match(report.headline)]


def _filled(report: Report) -> Report:
    if block := _BLOCK.search(report.text):
        report.block = dim3(block[1])
    if address := _ADDRESS.search(report.text):
        report.address = int(address[1], 16)
    for line in report.lines:
        if racer := _RACER.match(line):
            report.accesses.append(Access(verb="read" if racer[1] == "Read" else "wrote", thread=dim3(racer[2])))
            _add_frame(report.accesses[-1], racer[3])
        elif frame := _FRAME.match(line):
            report.accesses = report.accesses or [Access()]
            _add_frame(report.accesses[-1], frame[1])
        elif (thread := _THREAD.match(line)) and report.accesses:
            report.accesses[-1].thread = dim3(thread[1])
    return report


def _add_frame(access: Access, text: str) -> None:
    code = _CODE.fullmatch(text)
    assert code is not None
    access.kernel = short_name(code["function"]) or access.kernel
    if code["pc"] and access.pc_offset is None:
        access.pc_offset = int(code["pc"], 16)
    if code["file"]:
        access.frames.append(Location(code["file"], int(code["line"]), function=short_name(code["function"]) or None))
