"""Compile signature files into Hyperscan databases. It is slow, so it runs only on a cache miss."""

import re
from collections.abc import Container, Sequence
from pathlib import Path

import hyperscan
import msgspec

from firstfault.logs import project
from firstfault.logs.signature import Signature, SignatureFile
from firstfault.model.cause import Cause
from firstfault.model.errors import InputError
from firstfault.model.tag import Tag

# Colour codes inside a message would hide it from every signature, so such lines are looked at with them removed.
_COLOURED_TROUBLE = r"(?i)(?:error|failed|fault|fatal|exception|aborted|killed):? ?\x1b"


def compile_files(
    paths: Sequence[Path], project_file: Path | None
) -> tuple[SignatureFile, dict[str, bytes], list[str]]:
    """Return the signatures, their databases, and a gap for each platform that a malformed file leaves out."""
    taught = [_taught(project_file)] if project_file else []  # an error here is the user's, and ends the command
    try:
        content = merged(paths, *taught)
        return content, databases(content), []
    except Exception as error:
        broken = {}
        for folder in dict.fromkeys(path.parent for path in paths):
            try:
                databases(_joined([path for path in paths if path.parent == folder]))
            except Exception as reason:
                broken[folder] = f"the {folder.parent.name} log signatures did not load: {reason}"
        content = _joined([path for path in paths if path.parent not in broken], *taught)
        return content, databases(content), list(broken.values()) or [f"a log signature is malformed: {error}"]


def merged(paths: Sequence[Path], *taught: SignatureFile) -> SignatureFile:
    whole = _joined(paths, *taught)
    _refuse_undeclared_kinds(whole)
    return whole


def _joined(paths: Sequence[Path], *taught: SignatureFile) -> SignatureFile:
    whole = SignatureFile()
    parts = [msgspec.convert(project.read_toml(path), SignatureFile) for path in paths]
    for part in (*parts, *taught):
        for signature in part.signature:
            if signature.advice is None and signature.cause:
                signature.advice = part.advice.get(signature.cause)
        for row in (row for table in part.table.values() for row in table.rows):
            if row.advice is None and row.cause:
                row.advice = part.advice.get(row.cause)
        whole.signature += part.signature
        whole.table |= part.table
        whole.rule += part.rule
        whole.remedy += part.remedy
        whole.prefix += part.prefix
        whole.file_name += part.file_name
        whole.field += part.field
        whole.kinds |= part.kinds
    whole.remedy.sort(key=lambda remedy: -remedy.priority)
    return whole


def _refuse_undeclared_kinds(content: SignatureFile) -> None:
    rows = [row for table in content.table.values() for row in table.rows]
    given = {kind for entries in (content.signature, rows) for entry in entries for kind in entry.kinds}
    in_rules = {kind for rule in content.rule for kind in rule.cause | rule.explains}
    in_rules |= {kind for remedy in content.remedy for kind in remedy.kinds} - {each.id for each in content.signature}
    if undeclared := sorted((given | (in_rules - {"*", *Cause, *Tag})) - content.kinds.keys()):
        raise ValueError(f"no signature file declares {', '.join(undeclared)} in [kinds]; a Tag goes under `tags`")


def _taught(path: Path) -> SignatureFile:
    taught = project.content(path, project.read_toml(path))
    for signature in taught.signature:
        try:
            _database({0: signature.match}, approximate={0})
        except hyperscan.error as error:
            raise InputError(f"{path}: '{signature.match}' cannot be searched for: {error}") from error
    return taught


def databases(content: SignatureFile) -> dict[str, bytes]:
    """An id indexes the signatures, or for `fields` the fields. logs/scanner.py says where each database is used."""
    groups: dict[str, dict[int, str]] = {"rare": {}, "common": {}, "progress": {}}
    for index, signature in enumerate(content.signature):
        if signature.role == "progress" or Tag.NOT_PROGRESS in signature.tags:
            group = "progress"
        else:
            group = "common" if signature.common or signature.role in ("finish", "noise") else "rare"
        groups[group][index] = _spelt_out(content, signature, signature.trigger or signature.match)
    groups["rare"][len(content.signature)] = _COLOURED_TROUBLE
    groups["fields"] = {
        index: field.trigger or field.match for index, field in enumerate(content.field) if not field.is_users
    }
    taught = {index for index, signature in enumerate(content.signature) if signature.is_taught}
    return {
        name: _database(patterns, approximate=taught, once=name in ("rare", "fields"))
        for name, patterns in groups.items()
    }


def own_databases(content: SignatureFile, index: int) -> tuple[bytes, bytes]:
    """Compile one rare pattern alone: a search for any line that it may match exactly, and one for all its triggers."""
    exact = trigger = _COLOURED_TROUBLE
    if index < len(content.signature):
        signature = content.signature[index]
        trigger = _spelt_out(content, signature, signature.trigger or signature.match)
        # Raw bytes still have their prefixes and escapes, so no anchor may be relied on.
        exact = re.sub(r"(?<![\[\\])[$^]|\\A", "", _spelt_out(content, signature, signature.match))
    every = _database({index: trigger}, approximate={index})
    try:
        return _database({index: exact}, approximate={index}, once=True), every
    except hyperscan.error:
        return _database({index: trigger}, approximate={index}, once=True), every


def _spelt_out(content: SignatureFile, signature: Signature, pattern: str) -> str:
    return content.table[signature.table].spelt_out(pattern) if signature.table else pattern


def _unanchored(pattern: str) -> str:
    """In raw bytes a message may follow any prefix or JSON escape, and end in a carriage return or a colour."""
    pattern = re.sub(r"^(\(\?i\))?(?:\^(?:\\s\*)?|\\b)", r"\1", pattern)
    return re.sub(r"(?<!\\)\$$", r"(?:$|[\\r\\x1b\\\\\"])", pattern)


def _database(patterns: dict[int, str], *, approximate: Container[int] = (), once: bool = False) -> bytes:
    """An approximate pattern may use what Hyperscan lacks, such as a look-ahead, since `re` confirms every match."""
    patterns = patterns or {0: r"\x00no pattern\x00"}  # Hyperscan refuses an empty database
    flags = hyperscan.HS_FLAG_MULTILINE | (hyperscan.HS_FLAG_SINGLEMATCH if once else 0)
    database = hyperscan.Database()
    database.compile(
        expressions=[_unanchored(pattern).encode() for pattern in patterns.values()],
        ids=list(patterns),
        flags=[flags | (hyperscan.HS_FLAG_PREFILTER if index in approximate else 0) for index in patterns],
    )
    return hyperscan.dumpb(database)
