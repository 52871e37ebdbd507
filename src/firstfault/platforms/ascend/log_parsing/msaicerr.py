"""Read info.txt, the report that Huawei's msaicerr tool writes about an AI Core error."""

import re

from firstfault.logs.job import Hit
from firstfault.model.event import Event
from firstfault.model.fault import Location, Note
from firstfault.platforms.ascend.aicore.report import CoreReport, Generation
from firstfault.platforms.ascend.log_parsing.incident import Incident

_LONGEST_REPORT = 400  # lines
_FIELD = re.compile(r"\s*([A-Za-z][\w ]{0,30}?)\s*: *(\S.*)")
_HEX = re.compile(r"0x[0-9a-fA-F]{1,16}\b")
_OUT_OF_RANGE = re.compile(r"(?i)((?:input|output|workspace)\[\d+\]).*out of range")
_SOURCE = re.compile(r"(\S+\.(?:cce|cpp|h)):(\d{1,9})\b")


def incident_in(hit: Hit, event: Event) -> Incident:
    lines = [line.message for line in hit.after(_LONGEST_REPORT)]
    pairs = (found.groups() for found in map(_FIELD.match, reversed(lines)) if found)
    fields = {" ".join(name.lower().replace("_", " ").split()): value.strip() for name, value in pairs}

    def number(name: str) -> int | None:
        found = re.match(r"\d{1,18}\b", fields.get(name, ""))
        return int(found[0]) if found else None

    incident = Incident(when=fields.get("error time"), node=fields.get("node name"), kernel=fields.get("kernel name"))
    incident.device, incident.stream, incident.task = number("device id"), number("stream id"), number("task id")
    codes = _HEX.findall(next((fields[name] for name in ("code", "error code", "aic error") if name in fields), ""))
    core = CoreReport(generation=Generation.FIRST, core=number("core id"), code=codes[0] if codes else "0")
    printed = {"pc start": "start pc", "current": "current pc"}
    printed |= {unit: f"{unit} err info" for unit in ("vec", "mte", "ifu", "ccu", "cube", "biu")}
    for register, name in printed.items():
        if found := _HEX.match(fields.get(name, "")):
            core.registers[register] = int(found[0], 16)
    incident.cores.append(core)
    if source := next(filter(None, map(_SOURCE.search, lines)), None):
        incident.printed_source = Location(source[1], int(source[2]))
    for tensor in dict.fromkeys(found[1] for found in map(_OUT_OF_RANGE.search, lines) if found):
        event.evidence.append(Note(f"msaicerr found {tensor} to be out of range", "tensors"))
    return incident
