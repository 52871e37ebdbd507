"""Read Ascend's dumps and other non-log files for `explain`."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePath

from firstfault.model.event import Findings
from firstfault.model.fault import Step
from firstfault.platforms.ascend.files import dump_name

_KERNEL_OR_GRAPH = re.compile(
    r".*\.(?:o\.txt|cce)|.*_loc\.json|ge_(?:proto_\d.*\.txt|onnx_\d.*\.pbtxt)|\w+_random_buff\.h"
)
_RENAMED_DUMP = re.compile(r"\d{15,20}")
_RENAMING = re.compile(rb"\d{15,20},")
_TEXT = re.compile(rb"[ -~]{8}")  # a rotated log may have a name like a dump's
_ELF_MACHINE = slice(18, 20)
_HIIPU = (0x1029).to_bytes(2, "little")


def claims(name: str, head: bytes) -> bool:
    base = PurePath(name).name
    return bool(
        _KERNEL_OR_GRAPH.fullmatch(base)
        or ((dump_name.parse(base) or _RENAMED_DUMP.fullmatch(base)) and not _TEXT.match(head))
        or (base == "mapping.csv" and _RENAMING.match(head))
        or (base.endswith(".json") and b'"binFileName"' in head)
        or (base.endswith(".o") and head[_ELF_MACHINE] == _HIIPU)
    )


def read(paths: Sequence[Path]) -> Findings:
    """With no log there is no AI Core error to follow, but the dumps may show an overflow."""
    from firstfault.platforms.ascend.bundle import Bundle

    bundle = Bundle({path: str(path) for path in paths})
    if bundle.dumps:
        from firstfault.platforms.ascend.analysis import overflow

        return overflow.search(bundle)
    return Findings(
        gaps=["these Ascend kernel and graph files say nothing without the log of the run that failed"],
        next_steps=[Step("Give the plogs with them, from ~/ascend/log, or the whole asys bundle.")],
    )
