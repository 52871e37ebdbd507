"""`--source`: turns the line number in an error message into the call on that line."""

import os
import re
from functools import cached_property
from pathlib import Path, PureWindowsPath

from msgspec.structs import replace

from firstfault.model.cause import IN_A_KERNEL, Certainty
from firstfault.model.errors import InputError
from firstfault.model.fault import Location, Note, Step
from firstfault.model.verdict import Verdict
from firstfault.text_files import open_text

_SUFFIX = r"\.(?i:c|cc|cpp|cxx|cu|cuh|h|hh|hpp|inl|hip|cl|cce|f|f90|cuf|rs|go|jl|py)"
_FILE = re.compile(rf"[\w./\\-]*[\w-]{_SUFFIX}(?![\w])")
_FILE_AND_LINE = re.compile(rf"({_FILE.pattern})['\"]?[:(, ]+(\d{{1,7}})\b")
_LINE = re.compile(r"(?i)\bline[ :#=]{0,3}(\d{1,7})\b")
_MACRO = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)((?:.*\\\r?\n)*.*)", re.MULTILINE)
_WORD = re.compile(r"\w+")
_LARGEST_FILE = 4 << 20
_MOST_FILES = 50_000
_LONGEST_STATEMENT = 8  # lines
_CONTEXT = 2
_MOST_CANDIDATES = 5
_SYNCHRONISES = re.compile(r"Synchronize|Memcpy(?!\w*Async)|GetLastErr|PeekAtLast|clFinish|clWaitFor|clEnqueueRead")
_LAUNCHES = re.compile(r"<<<|\b(?:cu|cuda|hip)Launch(?!Host)\w*\(|\bclEnqueue(?:NDRangeKernel|Task)\(")
FIND_THE_CALL = Step("To see the call on that line, give `explain` the program's source, with --source DIR.")


class SourceTree:
    def __init__(self, folder: str) -> None:
        if not Path(folder).is_dir():
            raise InputError(f"--source {folder} is not a folder", fix="name the top folder of the program's source")
        self._files: list[Path] = []
        for parent, folders, names in os.walk(folder):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            self._files += [Path(parent, name) for name in sorted(names) if re.search(f"{_SUFFIX}$", name)]
            if len(self._files) > _MOST_FILES:
                raise InputError(f"--source {folder} holds over {_MOST_FILES:,} source files", fix="name a subfolder")
        self._found: dict[tuple[str | None, int, str], list[Path]] = {}

    def annotated(self, verdict: Verdict) -> Verdict:
        """Quote the lines that the verdict names, and find the one that its log's line gives only the number of."""
        fault = verdict.fault
        verdict.next_steps = [step for step in verdict.next_steps if step != FIND_THE_CALL]
        if fault:
            fault.source, fault.launched_from = self._quoted(fault.source), self._quoted(fault.launched_from)
        known = (fault.source.file, fault.source.line) if fault and fault.source else None
        places = [fault.log] if fault else [note.log for note in verdict.evidence]
        for message in (place.text for place in places if place and place.text):
            if (named := place_in(message)) and known in (None, named):
                self._add_call(verdict, *named, message)
                break
        return verdict

    def _quoted(self, place: Location | None) -> Location | None:
        if place and place.file and place.line and not place.text and len(paths := self._named(place.file)) == 1:
            return replace(place, text=_statement(paths[0], place.line) or None)
        return place

    def _add_call(self, verdict: Verdict, file: str | None, line: int, message: str) -> None:
        key = (file, line, "" if file else message)
        if key not in self._found:
            self._found[key] = self._named(file) if file else self._checking(line, message)
        paths = [path for path in self._found[key] if _statement(path, line)]
        if not paths:
            verdict.not_checked.append(f"line {line} of {file or 'the source'}: no file under --source fits it")
        elif len(paths) > 1:
            calls = [f"{path}:{line}   {_statement(path, line)}" for path in paths[:_MOST_CANDIDATES]]
            text = f"line {line} of {len(paths):,} files could have printed it"
            verdict.evidence.append(Note(text, "source", Certainty.INFERRED, lines=calls))
        else:
            (path,) = paths
            how = "the message names" if file else "the one error check in the source that fits the message is at"
            first = max(line - _CONTEXT, 1)
            excerpt = [f"{n:>5} | {text}" for n, text in enumerate(_lines(path)[first - 1 : line], first)]
            text = f"{how} {path}:{line}, if this is the version that ran"
            verdict.evidence.append(Note(text, "source", Certainty.INFERRED, lines=excerpt))
            if verdict.fault:
                verdict.fault.source = Location(str(path), line, _statement(path, line))
                if verdict.fault.cause in IN_A_KERNEL and (launch := _launch_before(path, line)):
                    verdict.fault.launched_from = verdict.fault.launched_from or launch
                    text = f"line {line} only waits for the device; the last launch above it is on line {launch.line}"
                    verdict.evidence.append(Note(text, "launch", Certainty.INFERRED))

    def _named(self, file: str) -> list[Path]:
        """Those that share the longest ending with a path on the machine that built the program."""
        parts = PureWindowsPath(file).parts
        paths = [path for path in self._files if path.name == parts[-1]]
        for length in range(2, len(parts) + 1):
            paths = [path for path in paths if path.parts[-length:] == parts[-length:]] or paths
        return paths

    def _checking(self, line: int, message: str) -> list[Path]:
        """The files whose statement on that line prints its own line number, in words most like the message's."""
        said = {word for word in _WORD.findall(message) if not word.isdigit()}
        fits: dict[Path, int] = {}
        for path in self._files:
            statement = _statement(path, line)
            if line > 1 and "".join(_lines(path)[line - 2 : line - 1]).endswith("\\"):
                continue  # inside a macro, which prints the number of the line that uses it
            expanded = " ".join([statement, *(self._macros.get(word, "") for word in _WORD.findall(statement))])
            if "__LINE__" in expanded and not statement.startswith("#"):
                fits[path] = len(said.intersection(_WORD.findall(" ".join(re.findall('"[^"]*"', expanded)))))
        return [path for path, fit in fits.items() if fit == max(fits.values())]

    @cached_property
    def _macros(self) -> dict[str, str]:
        """Each macro's body, with the bodies of those that it uses."""
        bodies: dict[str, str] = {}
        for path in self._files:
            for name, body in _MACRO.findall("\n".join(_lines(path))):
                bodies[name] = f"{bodies.get(name, '')} {body}"
        printing = {name: body for name, body in bodies.items() if "__LINE__" in body}
        return {
            name: " ".join([body, *(printing[word] for word in printing.keys() & _WORD.findall(body))])
            for name, body in bodies.items()
        }


def _launch_before(path: Path, line: int) -> Location | None:
    """Return the nearest launch above a synchronising call, in the same function."""
    if _SYNCHRONISES.search(_statement(path, line)):
        for number, text in reversed(list(enumerate(_lines(path)[: line - 1], 1))):
            if text.startswith("}"):
                break
            if _LAUNCHES.search(text.partition("//")[0]):
                return Location(str(path), number, _statement(path, number))
    return None


def place_in(message: str) -> tuple[str | None, int] | None:
    """Return the source file and line that a message names. It may name only the line."""
    if found := _FILE_AND_LINE.search(message):
        return found[1], int(found[2])
    if found := _LINE.search(message):
        file = _FILE.search(message)
        return file[0] if file else None, int(found[1])
    return None


def _lines(path: Path) -> list[str]:
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
            return []
        with open_text(path) as file:
            return file.read().split("\n")
    except OSError:
        return []


def _statement(path: Path, line: int) -> str:
    """The whole of a call that spans lines, since a compiler may give its first line or its last."""
    lines = _lines(path)
    if not 0 < line <= len(lines):
        return ""
    first, end = line - 1, line
    while end - first < _LONGEST_STATEMENT:
        text = "".join(lines[first:end])
        unclosed = text.count("(") - text.count(")")
        if unclosed < 0 < first:
            first -= 1
        elif unclosed > 0 and end < len(lines):
            end += 1
        else:
            break
    return " ".join(" ".join(lines[first:end]).split())
