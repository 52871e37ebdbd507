"""Render a verdict as Markdown, to paste into an issue."""

import re
from collections.abc import Iterator, Sequence
from importlib.metadata import version

from firstfault.model.fault import Fault
from firstfault.model.verdict import Verdict
from firstfault.report.masking import without_secrets
from firstfault.report.rows import Row, level, pointers, rows, whereabouts
from firstfault.report.text import bounded

_MOST_NOTES, _MOST_LINES = 10, 40
_LONGEST = 60_000  # characters; GitHub takes 65,536 in an issue
# Words that Markdown could read as markup, or a tracker as a mention, a link or an emoji. No escape stops the latter.
_ACTIVE = re.compile(r"[\\`*<>&~|$@#]|\]\(|\[[\^!]|(?<![^\W_])_|_(?![^\W_])|://|www\.|:[a-z_+]+:")
_WORD = re.compile(r"(?<!\S)`[^`]+`(?![^\s,.;:)])|\S+<<<.*\)$|\S+")  # code and a kernel's launch stay whole


def as_markdown(verdict: Verdict) -> str:
    verdict = without_secrets(verdict)
    fault = verdict.fault
    grade = f" *({fault.certainty})*" if fault else ""
    blocks = [f"### `{level(verdict)}` {_prose(verdict.summary)}{grade}", *(_place(fault) if fault else ())]
    items, length = [], sum(map(len, blocks))
    for item in _items(list(rows(verdict, _MOST_NOTES))):
        if (length := length + len(item)) > _LONGEST:
            items.append("- and more, which `--json` lists")
            break
        items.append(item)
    blocks += ["\n".join(items), f"<sub>firstfault {version('firstfault')}</sub>"]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _place(fault: Fault) -> Iterator[str]:
    lines = [f"--> {place}   {text}".rstrip() for place, text in pointers(fault)] + whereabouts(fault)
    if lines:
        yield _fenced(lines)


def _items(table: Sequence[Row]) -> Iterator[str]:
    """Several rows under one label make a list of their own."""
    for at, row in enumerate(table):
        heading = f"- **{_prose(row.label)}:**"
        if row.label and (at + 1 == len(table) or table[at + 1].label):
            yield _item(f"{heading} {_prose(row.text)}", row, "  ")
            continue
        if row.label:
            yield heading
        # The text begins a block here, where a dash or a number would begin another list.
        yield _item("  - " + re.sub(r"^(\d+(?=[.)])|(?=[-+\[]))", r"\1\\", _prose(row.text)), row, "    ")


def _item(start: str, row: Row, indent: str) -> str:
    parts = [start + (f" *({row.certainty})*" if row.certainty else "")]
    if row.lines:
        parts.append(_fenced(row.lines, indent))
    if row.command:
        parts.append(_fenced([row.command], indent, "sh"))
    return "\n".join(parts)


def _fenced(lines: Sequence[str], indent: str = "", language: str = "text") -> str:
    shown = [*map(bounded, lines[:_MOST_LINES]), *(["..."] if len(lines) > _MOST_LINES else [])]
    fence = _backticks("".join(shown), 3)
    return "\n".join(indent + line for line in (fence + language, *shown, fence))


def _prose(text: str) -> str:
    return _WORD.sub(lambda word: _as_text(word[0]), " ".join(bounded(text).split()))


def _as_text(word: str) -> str:
    if re.fullmatch("`[^`]+`", word) or not _ACTIVE.search(word):
        return word
    fence, space = _backticks(word, 1), " " if "`" in word else ""
    return f"{fence}{space}{word}{space}{fence}"


def _backticks(text: str, least: int) -> str:
    """More than any run that the text holds."""
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))
