"""The state that the analysis steps share: the evidence, and the event that they fill in."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from firstfault.model.cause import Certainty
from firstfault.model.errors import InputError
from firstfault.model.event import Event, Findings
from firstfault.model.fault import Location, Note
from firstfault.platforms.ascend.aicore.errors import ErrorType, error_types, leading
from firstfault.platforms.ascend.aicore.report import CoreReport
from firstfault.platforms.ascend.bundle import Bundle
from firstfault.platforms.ascend.files import kernel_meta
from firstfault.platforms.ascend.files.kernel_meta import KernelMeta
from firstfault.platforms.ascend.log_parsing.incident import Incident

if TYPE_CHECKING:
    from firstfault.platforms.ascend.files.dump import Dump

_T = TypeVar("_T")


class Inquiry:
    def __init__(self, incident: Incident, bundle: Bundle, event: Event) -> None:
        self.incident, self.bundle, self.event, self.fault = incident, bundle, event, event.fault
        self.findings = Findings()
        self._lacking: dict[str, list[str]] = {}

    @cached_property
    def core(self) -> CoreReport | None:
        """The first core with an error of its own. The others of a task are often only stopped with it."""
        return min(self.incident.cores, key=lambda core: not error_types(core), default=None)

    @cached_property
    def error(self) -> ErrorType | None:
        return leading(error_types(self.core)) if self.core else None

    @cached_property
    def meta(self) -> KernelMeta | None:
        return self.read(self.kernel_file(".json"), kernel_meta.read)

    @cached_property
    def dump_path(self) -> Path | None:
        """The failed task's dump: the one that the log names, or else the task's last."""
        incident = self.incident
        paths = [path for path, name in self.bundle.dumps.items() if not name.is_overflow_record]
        named = [path for path in paths if path.name == (incident.dump_file or "").rpartition("/")[2]]
        of_task = [path for path in paths if self.bundle.dumps[path].is_of(incident.stream, incident.task)]
        return next(reversed(named or of_task), None)

    @cached_property
    def dump(self) -> "Dump | None":
        if self.dump_path is None:
            return None
        from firstfault.platforms.ascend.files import dump  # NumPy is slow to import, and a log needs none

        return self.read(self.dump_path, dump.read)

    def kernel_file(self, suffix: str) -> Path | None:
        return self.bundle.kernel_file(self.incident.kernel, self.incident.tiling_key, suffix)

    def read(self, path: Path | None, reader: Callable[[Path], _T]) -> _T | None:
        """A damaged file costs its own step and no other."""
        if path is None:
            return None
        try:
            return reader(path)
        except (InputError, OSError) as error:
            self.findings.warnings.append(Note(self.bundle.problem(path, error)))
            return None

    def note(self, label: str, text: str, lines: Sequence[str] = (), log: Location | None = None) -> None:
        self.event.evidence.append(Note(text, label, lines=list(lines), log=log))

    def infer(self, label: str, text: str) -> None:
        self.event.evidence.append(Note(text, label, Certainty.INFERRED))

    def lacks(self, what: str, supply: str) -> None:
        """Record a check that could not be made, and the file or setting that would allow it."""
        self._lacking.setdefault(supply, []).append(what)

    def not_checked(self) -> list[str]:
        return [f"{', '.join(checks)} ({supply})" for supply, checks in self._lacking.items()]


RUN_LOG = "give the run and debug plogs of a run with ASCEND_DUMP_SCENE=aic_err_norm_dump"
KERNEL_META = "give the kernel's .cce and _loc.json, which op_debug_level=2 keeps in kernel_meta"
DEBUG_LOG = "give the debug plog, from ~/ascend/log/debug/plog"
DEVICE_LOGS = "give the device's logs, which `msnpureport` exports"
