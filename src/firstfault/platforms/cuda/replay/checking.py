"""Check one launch under compute-sanitizer: memcheck, then racecheck, then initcheck."""

import linecache
import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from firstfault.capsules.agreement import depends_on_fill
from firstfault.capsules.format import Capsule
from firstfault.model.cause import Cause, Certainty
from firstfault.model.coverage import RaceCheck
from firstfault.model.event import Event
from firstfault.model.fault import Buffer, Fault, Location, Note
from firstfault.model.label import Label
from firstfault.model.wording import triple
from firstfault.platforms.api import CannotReplay, Checked
from firstfault.platforms.cuda.demangle import short_name
from firstfault.platforms.cuda.replay.details import details_of
from firstfault.platforms.cuda.replay.running import (
    HIDDEN_BY_A_POOL,
    Attempt,
    distance,
    fault_of,
    nearest_buffer,
    outside,
    require_launch,
    run_script,
)
from firstfault.platforms.cuda.replay.sanitizer import Access, Report, read_reports
from firstfault.platforms.cuda.tools import INSTALL_COMMAND, find_tool

_MOST_REPORTS = 2000
_COMMON = (
    "--show-backtrace",
    "device",
    "--strip-paths",
    "no",
    "--report-api-errors",
    "no",
    "--print-limit",
    str(_MOST_REPORTS),
)
_PADDING = 4096  # bytes after each separate buffer
_NEAR = 1 << 20
MEMCHECK = ("--tool", "memcheck", "--padding", str(_PADDING), *_COMMON)
RACECHECK = ("--tool", "racecheck", "--racecheck-report", "hazard", "--print-level", "error", *_COMMON)
INITCHECK = ("--tool", "initcheck", *_COMMON)
BOUNDS, RACES, UNWRITTEN = "bounds", RaceCheck.SHARED_MEMORY, "reads of never-written bytes"
GLOBAL_RACES = "races in global memory, unless they change the result"
_BAD_ACCESS = re.compile(r"Invalid __(\w+)__ (\w+) of size")
_SAME_VALUE = re.compile(r"Current Value : (\d+), Incoming Value : \1\b")
_EXCEPTIONS = {
    "misaligned": Cause.MISALIGNED_ADDRESS,
    "illegal instruction": Cause.ILLEGAL_INSTRUCTION,
    "invalid pc": Cause.ILLEGAL_INSTRUCTION,
    "stack overflow": Cause.ILLEGAL_ADDRESS,
    "address": Cause.ILLEGAL_ADDRESS,
    "trap": Cause.UNKNOWN_DEVICE_ERROR,
}


def find_sanitizer() -> Path:
    sanitizer = find_tool("compute-sanitizer")
    if sanitizer is None:
        raise CannotReplay("compute-sanitizer, which checks a CUDA launch, is not installed", command=INSTALL_COMMAND)
    return sanitizer


def check(capsule: Capsule, device: str | None, scratch: Path, timeout: float) -> Checked:
    checker = _Checker(capsule, device, scratch, time.monotonic() + timeout, find_sanitizer())
    for step in (checker.bounds, checker.races, checker.unwritten_reads):
        if not checker.findings.events and not checker.findings.gaps:
            step()
    return checker.findings


class _Checker:
    def __init__(self, capsule: Capsule, device: str | None, scratch: Path, deadline: float, sanitizer: Path) -> None:
        self.capsule, self.details, self.name = capsule, details_of(capsule), short_name(capsule.kernel)
        self.device, self.scratch, self.deadline, self.sanitizer = device, scratch, deadline, sanitizer
        self.layout = ["--separate"] if self.details.pointers_are_plain else []
        self.findings = Checked()

    def _run(self, options: Sequence[str | Path], under: Sequence[str | Path] = ()) -> Attempt:
        timeout = max(self.deadline - time.monotonic(), 0.1)
        return run_script(self.capsule, self.device, options, self.scratch, timeout, under)

    def _sanitize(self, what: str, tool: Sequence[str], options: Sequence[str]) -> tuple[Attempt, list[Report]]:
        timeout = self.deadline - time.monotonic()
        attempt = self._run(options, [self.sanitizer, *tool])
        reports = read_reports(attempt.printed)
        if attempt.status is not None or not self.findings.checked:
            require_launch(self.capsule, attempt, timeout)
        broken = next((r for r in reports if not r.accesses and re.match("Error|Internal", r.headline)), None)
        if broken and not any(report.accesses for report in reports) and not attempt.error:
            raise CannotReplay(f"compute-sanitizer could not check the launch: {broken.headline}")
        if attempt.status is None:
            self.findings.gaps.append(f"the check of {self.name} for {what} ran out of time")
        elif what not in self.findings.checked:
            self.findings.checked.append(what)
        return attempt, [report for report in reports if report.accesses]

    def bounds(self) -> None:
        attempt, reports = self._sanitize(BOUNDS, MEMCHECK, self.layout)
        alone = fault_of(self.capsule, attempt)
        overran = attempt.stray or (self.capsule.fault and self.capsule.fault.cause is Cause.ILLEGAL_ADDRESS)
        if overran and not reports and not self.layout:
            # Moving pointers that may be no pointers could make a fault, so it is only done to place a known one.
            attempt, reports = self._sanitize(BOUNDS, MEMCHECK, ["--separate"])
        elif not self.layout:
            self.findings.not_checked.append(
                "an access that lands in another of the launch's buffers: it has pointers inside structures or "
                "buffers, so they were checked at their original addresses"
            )
        if any(place.may_be_pool for place in self.details.places.values()):
            self.findings.not_checked.append(HIDDEN_BY_A_POOL)
        if alone and (alone.cause is Cause.DEVICE_ASSERT or not reports):
            self._add(alone, is_near=alone.buffer is not None or alone.cause is Cause.DEVICE_ASSERT)
        elif reports:
            self._add_bad_access(attempt, reports)

    def _first(self, attempt: Attempt, reports: Sequence[Report]) -> tuple[Report, Buffer]:
        """Of the threads that ran the first reported instruction, the one nearest to its buffer."""
        same = [report for report in reports if report.accesses[0].pc_offset == reports[0].accesses[0].pc_offset]
        placed = [(report, nearest_buffer(self.capsule, attempt, report.address or 0)) for report in same]
        if "__global__" not in reports[0].headline:
            placed = [(report, Buffer(offset=report.address)) for report in same]
        return min(
            placed, key=lambda p: (distance(p[1]), (p[0].block or ())[::-1], (p[0].accesses[0].thread or ())[::-1])
        )

    def _add_bad_access(self, attempt: Attempt, reports: Sequence[Report]) -> None:
        report, buffer = self._first(attempt, reports)
        access = _BAD_ACCESS.match(report.headline)
        if access is None:
            cause = next((c for word, c in _EXCEPTIONS.items() if word in report.headline.lower()), None)
            summary = f"{self.name} failed: {report.headline}"
            return self._add(_fault(cause or Cause.UNKNOWN_DEVICE_ERROR, summary, report), is_near=True)
        space, verb = access[1], {"read": "read", "write": "wrote"}.get(access[2], "updated")
        is_near = space != "global" or (
            buffer.name is not None and distance(buffer) <= 4 * max(buffer.size or 0, _NEAR)
        )
        if "is misaligned" in report.text:
            fault = _fault(Cause.MISALIGNED_ADDRESS, f"{self.name} {verb} at a misaligned address", report)
            fault.buffer = buffer if space == "global" and buffer.name and not distance(buffer) else None
        elif space != "global":
            summary = f"{self.name} {verb} outside its {space} memory, at address {report.address or 0:#x}"
            fault = _fault(Cause.ILLEGAL_ADDRESS, summary, report)
        elif buffer.name and distance(buffer) <= _PADDING:
            fault = _fault(Cause.ILLEGAL_ADDRESS, f"{self.name} {verb} {outside(buffer)}", report)
            fault.buffer = buffer
        else:  # too far to say which buffer was meant
            fault = _fault(Cause.ILLEGAL_ADDRESS, f"{self.name} {verb} outside any of its buffers", report)
        return self._add(fault, is_near=is_near)

    def _add(self, fault: Fault, *, is_near: bool = True, evidence: Sequence[Note] = ()) -> None:
        """Add a report. A healthy launch that goes far out of bounds here may only lack some of its memory."""
        if self.capsule.fault or (is_near and not self.capsule.missing):
            self.findings.events.append(Event(fault=fault, evidence=list(evidence)))
        else:
            self.findings.gaps.append(f"alone, {fault.summary}, which may only mean that its capsule lacks some memory")

    def races(self) -> None:
        if not self.details.uses_shared_memory:
            self.findings.checked.append(RACES)
        else:
            attempt, reports = self._sanitize(RACES, RACECHECK, self.layout)
            if racing := [report for report in reports if len(report.accesses) == 2]:
                # A write of the value that is already there changes nothing, whenever it lands.
                harmful = [report for report in racing if not _SAME_VALUE.search(report.text)]
                is_harmless = not harmful and attempt.status == 0 and len(reports) < _MOST_REPORTS
                self._add_race(min(harmful or racing, key=lambda report: (report.block or ())[::-1]), is_harmless)
        self.findings.not_checked.append(GLOBAL_RACES)

    def _add_race(self, report: Report, is_harmless: bool) -> None:
        earlier, later = report.accesses
        reader = next((access for access in (later, earlier) if access.verb == "read"), later)
        fault = _fault(Cause.DATA_RACE, f"{self.name} has a race in shared memory", report, reader)
        deeds = " and ".join(
            f"thread {triple(access.thread or (0, 0, 0))} {access.verb} it" + _on_line(access)
            for access in report.accesses
        )
        note = Note(f"shared address {report.address or 0:#x}: {deeds}, with no barrier between", "race")
        if is_harmless:
            why = "each of its writes stores the value that is already there"
        elif self.capsule.is_library and not self.capsule.fault:
            why = "libraries synchronise in ways that racecheck does not know"
        else:
            return self._add(fault, evidence=[note])
        self.findings.checked.remove(RACES)
        self.findings.leads.append(Event(fault=fault, evidence=[note, Note(why, Label.UNPROVEN)]))
        return None

    def unwritten_reads(self) -> None:
        """At their original addresses, the bytes between the buffers are unwritten too, which shows stray reads."""
        if self.layout and not any(buffer.unwritten for buffer in self.capsule.buffers):
            if any(buffer.unwritten is not None for buffer in self.capsule.buffers):
                self.findings.checked.append(UNWRITTEN)
            return
        attempt, reports = self._sanitize(UNWRITTEN, INITCHECK, [*self.layout, "--unwritten", "skip"])
        reads = [report for report in reports if report.headline.startswith("Uninitialized") and report.address]
        if not reads:
            return
        report, buffer = self._first(attempt, reads)
        if not distance(buffer) and not buffer.freed:
            summary = f"{self.name} read bytes of {buffer.name} that nothing had written, at offset {buffer.offset:,}"
            fault, matters = _fault(Cause.UNINITIALIZED_READ, summary, report), self._results_depend_on_unwritten()
            why = Note("its results change when those bytes are zeroed", "matters", Certainty.CONFIRMED)
        else:
            fault = _fault(Cause.ILLEGAL_ADDRESS, f"{self.name} read {outside(buffer)}", report)
            matters, why = not self.capsule.is_library, None
        fault.buffer = buffer
        if matters:
            self._add(fault, is_near=distance(buffer) <= _PADDING, evidence=[why] if why else [])
        elif not self.capsule.is_library:
            self.findings.warnings.append(Note(f"{fault.summary}, but it computed nothing from them"))

    def _results_depend_on_unwritten(self) -> bool:
        """Kernels often load padding and then mask it, or only copy it."""
        results = []
        for fill, repeat in (("00", "2"), ("ff", "1")):
            out = Path(tempfile.mkdtemp(dir=self.scratch))
            attempt = self._run([*self.layout, "--unwritten", fill, "--repeat", repeat, "--out", out])
            results += [out / name for name in attempt.outputs]
        if len(results) < 3:
            return True  # one of the fills made it fault
        pointers = [name for name, place in self.details.places.items() if place.holds_pointers]
        return depends_on_fill(self.capsule, results[0], results[1], results[2], pointers)


def _on_line(access: Access) -> str:
    return f" on line {access.source.line}" if access.source else ""


def _fault(cause: Cause, summary: str, report: Report, access: Access | None = None) -> Fault:
    access = access or report.accesses[0]
    return Fault(
        cause=cause,
        summary=summary,
        block=report.block,
        thread=access.thread,
        pc_offset=access.pc_offset,
        source=_with_text(access.source),
    )


def _with_text(source: Location | None) -> Location | None:
    if source is None or not source.file or not source.line or not Path(source.file).is_file():
        return source
    return replace(source, text=linecache.getline(source.file, source.line).strip()[:200] or None)
