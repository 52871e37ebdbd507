"""Render a verdict for the terminal: one screen, headline first."""

import textwrap
from collections.abc import Iterator
from typing import TextIO

from rich.console import Console
from rich.text import Text

from firstfault.model.cause import Outcome
from firstfault.model.fault import Fault
from firstfault.model.verdict import Verdict
from firstfault.report.rows import Row, level, listed, pointers, rows, whereabouts
from firstfault.report.text import inert

_COLOURS = {Outcome.FAULT: "bold red", Outcome.CLEAN: "bold green", Outcome.INCONCLUSIVE: "bold yellow"}
_LABEL_WIDTH = 12
_WIDTH_IN_A_FILE = 120
_MOST_NOTES = 5  # consequences or warnings; the JSON has them all


def show(verdict: Verdict, stream: TextIO, *, brief_when_clean: bool = False) -> None:
    """Print the verdict. With `brief_when_clean`, a clean one is its headline and any warnings."""
    console = Console(file=stream, soft_wrap=True, highlight=False)
    width = max(console.width, 60) if console.is_terminal else _WIDTH_IN_A_FILE
    only_warnings = brief_when_clean and verdict.outcome is Outcome.CLEAN
    console.print(_headline(verdict))
    for line in _place(verdict.fault, was_watched=bool(verdict.run_folder)) if verdict.fault else ():
        console.print(line)
    warnings = listed("warning", verdict.warnings, _MOST_NOTES)
    for row in warnings if only_warnings else rows(verdict, _MOST_NOTES, brief=True):
        console.print(*_laid_out(row, width), sep="\n")


def _headline(verdict: Verdict) -> Text:
    line = Text.assemble((level(verdict), _COLOURS[verdict.outcome]), (f": {inert(verdict.summary)}", "bold"))
    if verdict.fault:
        line.append(f"   {verdict.fault.certainty}", "dim")
    return line


def _place(fault: Fault, *, was_watched: bool) -> Iterator[Text]:
    for place, text in pointers(fault, brief=was_watched):
        yield Text.assemble(("  --> ", "bold blue"), f"{inert(place)}   {inert(text)}".rstrip())
    for line in whereabouts(fault, brief=True):
        yield Text(f"  {inert(line)}")


def _laid_out(row: Row, width: int) -> list[Text]:
    wrapped = textwrap.wrap(inert(row.text), width - _LABEL_WIDTH - 3, break_long_words=False, break_on_hyphens=False)
    lines = [Text.assemble(_label("" if index else row.label), line) for index, line in enumerate(wrapped or [""])]
    if row.certainty:
        lines[-1].append(f"   {row.certainty}", "dim")
    lines += [Text.assemble(_label(""), f"  {inert(line)}") for line in row.lines]
    if row.command:
        lines.append(Text.assemble(_label(""), (f"  {inert(row.command)}", "cyan")))
    return lines


def _label(label: str) -> tuple[str, str]:
    return f"  {inert(label):<{_LABEL_WIDTH}} ", "bold blue"
