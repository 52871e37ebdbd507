"""Load a verdict that `--json` or `diagnose` saved, to show it again in any format."""

import json
import re
from pathlib import Path

import msgspec

from firstfault.logs.inputs import DamagedVerdict
from firstfault.logs.source import Source
from firstfault.model.cause import Outcome
from firstfault.model.errors import InputError
from firstfault.model.fault import Note
from firstfault.model.verdict import SCHEMA, Verdict

_LARGEST = 64 << 20
# Other tools sort the keys, or put the whole in an array.
_FIRST_KEY = re.compile(rb'\s*(?:\[\s*)?\{\s*"(\w+)"')
_OWN_KEYS = re.compile(
    rb'\{\s*"schema"\s*:\s*\d+\s*(?:,\s*"outcome"|,?\s*"?\w*$)|"(?:not_checked|next_steps|consequences)"\s*:\s*\['
    rb'|^[\s\[]*\{\s*"blame"'
)
_RECORD_FILES = ("experiment.json", "trials.jsonl", "effort.json")
_WORST_FIRST = (Outcome.FAULT, Outcome.INCONCLUSIVE, Outcome.CLEAN)


def in_file(source: Source, head: bytes) -> Verdict | None:
    """Return None for any other file. Read as a log, a verdict would blame its own quotations, or pass for clean."""
    first = _FIRST_KEY.match(head)
    if not first or first[1].decode() not in Verdict.__struct_fields__:
        return None
    with source.open_as_saved() as stream:
        content = stream.read(_LARGEST)
    try:
        document = json.loads(content.replace(b"\0", b"").decode("utf-8-sig", "replace"))
        fields = document[0] if isinstance(document, list) and len(document) == 1 else document
        if not (isinstance(fields, dict) and {"schema", "outcome", "summary"} <= fields.keys()):
            raise ValueError("its outcome or summary is missing")
        if isinstance(fields["schema"], int) and fields["schema"] > SCHEMA:
            raise DamagedVerdict(f"{source.name} is a verdict of a later version", fix="upgrade firstfault")
        return msgspec.convert(fields, Verdict)
    except DamagedVerdict:
        raise
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        if _OWN_KEYS.search(head):
            raise DamagedVerdict(f"{source.name} does not hold one whole verdict: {error}") from error
    return None


def in_folder(folder: Path) -> Verdict | None:
    """Return None unless `diagnose` saved it. Read as one job, its runs and outputs would tell another story."""
    if not (present := sum((folder / name).exists() for name in _RECORD_FILES)):
        return None
    from firstfault.experiments import record

    if not record.is_record(folder):
        if present == 1 or not (folder / "effort.json").exists():
            return None
        fix = f"if its verdict is whole, name that: {folder / record.VERDICT}"
        raise DamagedVerdict(f"{folder / 'experiment.json'} is missing or damaged", fix=fix)
    try:
        return record.last_verdict(folder)
    except InputError as error:
        raise DamagedVerdict(str(error), fix=error.fix) from error


def worst(fresh: Verdict | None, saved: dict[str, Verdict]) -> Verdict:
    """Choose between the verdict on the other evidence, if there was any, and the saved ones. A tie goes to `fresh`."""
    candidates = [*([("", fresh)] if fresh else []), *saved.items()]
    name, chosen = min(candidates, key=lambda candidate: _WORST_FIRST.index(candidate[1].outcome))
    if len(candidates) > 1:
        notes = [Note(f"this is the verdict saved in {name}")] if name else []
        for other, verdict in candidates:
            if verdict is not chosen:
                notes.append(Note(f"{other or 'the other evidence'}: {verdict.outcome}: {verdict.summary}"))
        chosen.warnings[:0] = notes
    return chosen
