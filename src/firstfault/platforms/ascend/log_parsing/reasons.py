"""Find why a stage such as tiling failed. It gives no reason itself: that is in the first message above."""

import re
from collections.abc import Sequence

from firstfault.logs.job import Hit
from firstfault.logs.lines import Line
from firstfault.logs.to_event import shortened
from firstfault.model.fault import Location
from firstfault.platforms.ascend.kinds import NpuKind

_FIRST_OF_STACK = re.compile(r"\bE[0-9A-Z]9999(?!: In(?:ner|ternal) [Ee]rror[!,])[:\[ ]")
_OPERATORS_OWN = re.compile(r"\[ERROR\] ?OP\w*\(|\[ERROR\]\[[A-Z]\w+\] ")
_ECHO = re.compile(r"runtime result|execut\w+ failed, reason=")  # of an older error, which the stack still holds
_TRIMMINGS = re.compile(r"^.*?E[0-9A-Z]9999(?:\[PID[^(]*\(\w+\))?:? +|\.?\[FUNC:.*")
_LONGEST_STACK = 40  # lines
_MOST_READ = 200


def bring_forward(hits: Sequence[Hit]) -> None:
    for hit in [hit for hit in hits if hit.event and NpuKind.STAGE in hit.event.rule_kinds][:_MOST_READ]:
        assert hit.event
        line = _first_message(hit) or hit.line
        reason = _TRIMMINGS.sub("", line.message).strip()
        hit.event.fault.summary = shortened(f"{hit.event.fault.summary.partition(':')[0]}: {reason}")
        if line is not hit.line:
            hit.event.fault.log = Location(hit.log.source.name, line.number, shortened(reason))
            for other in hit.log.hits:
                if other.line.number == line.number and other.signature.id == "cann.inner-error":
                    other.event = None


def _first_message(hit: Hit) -> Line | None:
    if _FIRST_OF_STACK.search(hit.line.text):
        return None
    first = None
    for line in (line for line in hit.before(_LONGEST_STACK) if line.same_writer(hit.line)):
        if _OPERATORS_OWN.search(line.text) and _OPERATORS_OWN.search(hit.line.text):
            first = line
        elif _FIRST_OF_STACK.search(line.text):
            return None if _ECHO.search(line.text) else line
        elif not line.message.startswith(" "):
            break
    return first
