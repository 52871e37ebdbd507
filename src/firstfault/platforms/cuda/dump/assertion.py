"""Recover a device assert's text, file and line. They are call arguments, so no line information is needed."""

import re

from firstfault.model.fault import Location
from firstfault.platforms.cuda.dump.arithmetic import Unknown
from firstfault.platforms.cuda.dump.core import Lane, Warp
from firstfault.platforms.cuda.dump.place import ADD_LINES, CodeAddress
from firstfault.platforms.cuda.dump.result import DumpDiagnosis
from firstfault.platforms.cuda.dump.values import Moment, Values

_MESSAGE, _FILE, _LINE = "R4", "R6", "R8"  # where __assertfail takes them
_SOURCE_NAME = re.compile(r"\.(cu|cuh|h|hpp|cpp|cc|inl|py)$")
_LONGEST_MESSAGE = 160


def explain_assertion(diagnosis: DumpDiagnosis, place: CodeAddress, warp: Warp, lane: Lane) -> None:
    fault, call = diagnosis.event.fault, place.instruction
    fault.thread = lane.thread
    if not (place.flow and place.function and call and call.opcode == "CALL"):
        return
    cubin = place.function.cubin
    values, moment = Values(place.flow, warp, lane, cubin.address_bank), Moment(call.offset, frozenset([call.offset]))
    try:
        line = values.read(_LINE, 0, moment)
        messages, files = (
            cubin.strings_at(values.read(pair, 0, moment) | values.read(pair, 1, moment) << 32)
            for pair in (_MESSAGE, _FILE)
        )
    except Unknown:
        return
    messages = {message for message in messages if not _SOURCE_NAME.search(message)}
    files = {file for file in files if _SOURCE_NAME.search(file)}
    if len(messages) == 1:
        (message,) = messages
        shown = message if len(message) <= _LONGEST_MESSAGE else message[:_LONGEST_MESSAGE] + "..."
        fault.summary = f"{place.name} failed the assertion `{shown}`"
    if fault.source is None and len(files) == 1:
        fault.source = Location(files.pop(), line)
        diagnosis.event.next_steps.remove(ADD_LINES)
