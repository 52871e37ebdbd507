"""Read GPU core dumps for `explain`."""

import re
from collections.abc import Sequence
from pathlib import Path

from firstfault.model.event import Findings
from firstfault.model.fault import Step

_ELF_MAGIC = b"\x7fELF"
_ELF_TYPE = slice(16, 18)
_CORE_TYPE = b"\x04\x00"
_DUMP_NAME = re.compile(r"\.nvcudmp$|\.core$|^core\.cuda\.")


def claims(name: str, head: bytes) -> bool:
    """Any core file, so that a CPU's gets an answer too, and what is left of a dump that lost even its header."""
    if head.startswith(_ELF_MAGIC) and head[_ELF_TYPE] == _CORE_TYPE:
        return True
    return _DUMP_NAME.search(name) is not None and (b"\0" in head or _ELF_MAGIC.startswith(head[:4]))


def read(paths: Sequence[Path]) -> Findings:
    from firstfault.platforms.cuda.dump import DamagedDump, diagnose_dump

    findings = Findings()
    for path in paths:
        try:
            diagnosis = diagnose_dump(path)
        except DamagedDump as damage:
            findings.gaps.append(str(damage))
            if damage.advice and Step(damage.advice) not in findings.next_steps:
                findings.next_steps.append(Step(damage.advice))
        else:
            findings.events.append(diagnosis.event)
            findings.checked.append(f"the GPU core dump {path.name}")
            findings.not_checked += diagnosis.not_checked
    return findings
