"""Build an event from a line that matched a signature."""

import re

from firstfault.logs.catalogue import Catalogue, groups, regex
from firstfault.logs.job import Hit
from firstfault.logs.lines import whole_number
from firstfault.logs.signature import Advice, AdviceStep, Row
from firstfault.model.cause import Certainty
from firstfault.model.event import Event, Role, Witness
from firstfault.model.fault import Dim3, Fault, Location, Note, Step
from firstfault.model.label import Label
from firstfault.model.tag import Tag

_ROLES = {role.value: role for role in Role}
_LONGEST_SUMMARY = 200
_OPTIONAL = re.compile(r"\[([^\[\]]*\{\w+\}[^\[\]]*)\]")
_FIELD = re.compile(r"\{(\w+)\}")
_NO_ROW = Row()


def describe(hit: Hit, catalogue: Catalogue) -> None:
    """Complete the hit's fields, and give it an event if its signature names a cause."""
    signature, line, fields = hit.signature, hit.line, hit.fields
    _add_details(hit)
    row = catalogue.row(signature, fields) or _NO_ROW
    if row is not _NO_ROW:
        known = {"number": row.number, "name": row.name, "text": row.text, "means": row.means or row.text}
        fields |= {key: str(value) for key, value in known.items() if value is not None}
    hit.advice = row.advice or signature.advice
    cause, role = row.cause or signature.cause, _ROLES.get(row.role or signature.role)
    if cause is None or role is None:
        return
    if role is Role.FAULT and signature.loose:
        role = Role.ERROR
    if role is Role.ERROR and line.is_quiet and not signature.any_level and signature.witness == "job":
        role = Role.SUSPECT
    fault = Fault(cause=cause, summary=summary_of(hit), code=row.name or fields.get("code"), log=hit.location)
    _locate(fault, hit)
    if Tag.DEFAULT in signature.tags and not row.cause:
        fault.certainty = Certainty.INFERRED
    hit.event = Event(
        fault=fault,
        role=role,
        witness=Witness.SYSTEM_LOG if signature.witness == "system" else Witness.JOB_LOG,
        count=hit.count,
        evidence=[Note(fields["note"], Label.DETAIL)] if "note" in fields else [],
        next_steps=[Step(step.text, action=step.action) for step in steps_of(hit.advice)],
        tags=signature.tags | row.tags,
        rule_kinds=signature.kinds | row.kinds,
        position=hit.position,
    )


def steps_of(advice: Advice | None) -> list[AdviceStep]:
    listed = [advice] if isinstance(advice, str) else advice or []
    return [AdviceStep(text=step) if isinstance(step, str) else step for step in listed]


def _add_details(hit: Hit) -> None:
    if not hit.signature.details:
        return
    following = (line for line in hit.after(4 * hit.signature.detail_lines) if line.same_writer(hit.line))
    texts = [hit.line.text, *(line.message for line in following)][: hit.signature.detail_lines + 1]
    for pattern in hit.signature.details:
        if found := next(filter(None, map(regex(pattern).search, texts)), None):
            for name, value in groups(found).items():
                hit.fields.setdefault(name, value)


def summary_of(hit: Hit) -> str:
    return shortened(
        filled(hit.signature.summary, {"message": hit.line.message.strip() or hit.line.text, **hit.fields})
    )


def filled(template: str, fields: dict[str, str]) -> str:
    """Replace each `{name}`, and drop each `[...]` that holds one with no value."""

    def complete(part: re.Match[str]) -> str:
        return part[1] if all(name in fields for name in _FIELD.findall(part[1])) else ""

    return _FIELD.sub(lambda field: fields.get(field[1], "?").strip(), _OPTIONAL.sub(complete, template))


def shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_SUMMARY else text[:_LONGEST_SUMMARY].rsplit(" ", 1)[0] + " ..."


def _locate(fault: Fault, hit: Hit) -> None:
    fields, line = hit.fields, hit.line
    ranks = (whole_number(fields.get("rank")), line.rank, hit.log.rank)
    fault.rank = next((rank for rank in ranks if rank is not None), None)
    fault.pid = whole_number(fields.get("pid")) or line.pid
    fault.host = fields.get("host") or line.host
    index = whole_number(fields.get("device"))
    fault.device = fields.get("device") if index is None else index
    fault.kernel, fault.instruction = fields.get("kernel"), fields.get("instruction")
    fault.pc_offset, fault.address = _hexadecimal(fields.get("pc_offset")), _hexadecimal(fields.get("address"))
    fault.block, fault.thread = _triple(fields.get("block")), _triple(fields.get("thread"))
    fault.step = whole_number(fields.get("step"))
    if number := whole_number(fields.get("line")):
        fault.source = Location(fields.get("file"), number)


def _hexadecimal(text: str | None) -> int | None:
    digits = (text or "").replace("_", "")
    return int(digits, 16) if re.fullmatch("(?:0x)?[0-9a-fA-F]{1,16}", digits) else None


def _triple(text: str | None) -> Dim3 | None:
    numbers = [int(number) for number in re.findall("[0-9]{1,18}", text or "")]
    return (numbers[0], numbers[1], numbers[2]) if len(numbers) == 3 else None
