"""The format of a signature file. docs/development/signatures.md describes each field."""

import re
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from firstfault.model.cause import Action, Cause
from firstfault.model.event import Rule
from firstfault.model.tag import Tag

# The first five become events of that `Role`. Earlier ones win when several signatures match one line.
Part = Literal[
    "fault", "error", "hint", "suspect", "symptom", "shutdown", "finish", "progress", "noise", "ignored", "fact"
]


class Entry(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A misspelt field is an error, not a silent default."""


class AdviceStep(Entry, kw_only=True):
    text: str
    action: Action | None = None
    unless: str | None = None  # what a log shows if this has been done already


Advice = str | list[str | AdviceStep]


class Remedy(Entry, kw_only=True):
    """Advice for the errors of some kinds that meet every condition given."""

    kinds: frozenset[str] = msgspec.field(name="for")  # causes, tags, kinds, signatures' ids, or `*`
    advice: Advice
    says: str | None = None  # sought in the error's line and the few after it
    before: str | None = None  # in the lines above it
    log: str | None = None  # in those, and at both ends of the job's logs
    unless: str | None = None  # in the same
    priority: int = 0  # of several that apply, the highest wins, and then the first
    also: bool = False  # keep the signature's own advice, and try later remedies too
    example: str  # a log to which it applies


class Signature(Entry, kw_only=True):
    id: str
    match: str
    example: str
    trigger: str | None = None
    unless: str | None = None
    details: list[str] = []
    detail_lines: int = 0
    role: Part = "error"
    cause: Cause | None = None
    tags: frozenset[Tag] = frozenset()
    kinds: frozenset[str] = frozenset()
    witness: Literal["job", "system"] = "job"
    priority: int = 0
    summary: str = "{message}"
    advice: Advice | None = None
    table: str | None = None
    loose: bool = False
    common: bool = False
    any_level: bool = False
    every_rank: bool = False
    sampled: bool = False

    @property
    def is_taught(self) -> bool:
        """Whether it comes from a project's firstfault.toml."""
        return self.id.partition(".")[0] == "project"

    @property
    def is_aside(self) -> bool:
        """Whether its line matters only beside some trouble."""
        return self.role == "finish" or (self.role == "fact" and (self.common or Tag.READY in self.tags))


class Row(Entry, kw_only=True):
    """One of a vendor's error codes. What it leaves out comes from the signature that found it."""

    number: int | None = None
    name: str | None = None
    text: str | None = None
    aliases: list[str] = []
    means: str | None = None
    cause: Cause | None = None
    role: Part | None = None
    tags: frozenset[Tag] = frozenset()
    kinds: frozenset[str] = frozenset()
    advice: Advice | None = None
    recorded_means: str | None = None  # in place of `means` and `cause`, for a call that the recorder saw fail
    recorded_cause: Cause | None = None


class CodeTable(Entry, kw_only=True):
    rows: list[Row]
    prefixes: list[str] = []

    def spelt_out(self, pattern: str) -> str:
        """Replace `{names}` and `{texts}` with all of this table's, longest first."""
        for placeholder, words in (("{names}", (r.name for r in self.rows)), ("{texts}", (r.text for r in self.rows))):
            if placeholder in pattern:
                ordered = sorted(filter(None, words), key=len, reverse=True)
                pattern = pattern.replace(placeholder, "|".join(map(re.escape, ordered)))
        return pattern


class Pattern(Entry, kw_only=True):
    """A line's prefix, or a log's file name, whose named groups say who wrote it."""

    match: str
    example: str = ""


class Field(Entry, kw_only=True):
    """Something that a job's log says about where or how it ran. Its value is the first group."""

    name: str
    match: str
    trigger: str | None = None
    example: str = ""
    is_users: bool = False


class SignatureFile(Entry, kw_only=True):
    signature: list[Signature] = []
    table: dict[str, CodeTable] = {}
    rule: list[Rule] = []
    remedy: list[Remedy] = []
    prefix: list[Pattern] = []
    file_name: list[Pattern] = []
    field: list[Field] = []
    kinds: dict[str, str] = {}  # each name that rules use besides causes and tags, with its meaning
    advice: dict[Cause, Advice] = {}


@cache
def error_code(platform_folder: Path, number: int) -> Row:
    """Return a row of a platform's error_codes.toml, or an empty one.

    Only that row's line is parsed, since healthy programs have failed calls too, and the whole table takes 20 ms.
    """
    text = (platform_folder / "signatures/error_codes.toml").read_text("utf-8")
    found = re.search(rf"\{{ number = {number},.*\}}", text)
    return msgspec.toml.decode(f"row = {found[0]}", type=dict[str, Row])["row"] if found else Row()
