"""Takes an error's file and line from its own message, as an error-checking macro prints them."""

import re

from firstfault.logs.job import Hit
from firstfault.logs.source_tree import FIND_THE_CALL, place_in
from firstfault.model.event import Witness
from firstfault.model.fault import Location
from firstfault.model.tag import Tag

# A line inside a framework or a runtime is not one that the user can open.
_NOT_THE_PROGRAM = re.compile(
    r"(?i)\.py$|pytorch|/torch/|aten|c10|ProcessGroup|tensorflow|xla|onnxruntime|nccl|gloo|paddle|mindspore|hipSYCL|"
    r"adaptivecpp|site-packages|CUDA(?:Caching|Exception|Event|Guard)|inline_container"
)
_RUNTIMES_LOGGER = re.compile(r"NCCL|\[(?:ERROR|WARNING)\] ?[A-Z_]+\(\d+|\[FUNC:")


def add_source_line(hit: Hit) -> None:
    event = hit.event
    if not event or event.witness is not Witness.JOB_LOG or event.fault.source or Tag.EXCEPTION in event.tags:
        return
    if _RUNTIMES_LOGGER.search(hit.line.text):
        return
    if not (place := place_in(hit.line.message)) or Tag.BARE_DEATH in event.tags:
        return
    file, line = place
    if file is None:
        event.next_steps.append(FIND_THE_CALL)
    elif not _NOT_THE_PROGRAM.search(file):
        event.fault.source = Location(file, line)
