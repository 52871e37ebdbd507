"""Find the first node that overflowed, and walk upstream to the first whose inputs were still good."""

from pathlib import Path

from firstfault.model.cause import Cause, Certainty
from firstfault.model.errors import InputError
from firstfault.model.event import Event, Findings, Witness
from firstfault.model.fault import Fault, Note, Step
from firstfault.model.wording import counted
from firstfault.platforms.ascend.analysis import values
from firstfault.platforms.ascend.analysis.values import Summary
from firstfault.platforms.ascend.bundle import Bundle
from firstfault.platforms.ascend.files import dump, overflow_record
from firstfault.platforms.ascend.files.dump import Dump, DumpedTensor
from firstfault.platforms.ascend.files.dump_name import flattened
from firstfault.platforms.ascend.files.graph import Node
from firstfault.platforms.ascend.files.overflow_record import Overflow

_GRAPH = "the nodes upstream (give the ge_proto_*_Build.txt of a run with DUMP_GE_GRAPH=2)"
_ALL_DUMPS = 'dump every node, with "dump_mode": "all" in acl.json'
_DETECTION = 'overflows that saturate or stay on the chip (turn on overflow detection: "dump_debug": "on" in acl.json)'
_TRAIL_ENDS = 4  # nodes shown at each end of a long way upstream
_LONGEST_RECORD = 1 << 16


def search(bundle: Bundle, skip: Path | None = None) -> Findings:
    """Look through the overflow records and dumps. `skip` is a crashed task's, whose outputs were never written."""
    return _Search(bundle, skip).run()


class _Search:
    def __init__(self, bundle: Bundle, skip: Path | None) -> None:
        self._bundle = bundle
        self._findings = Findings()
        self._records = [path for path, name in bundle.dumps.items() if name.is_overflow_record]
        self._data = [path for path, name in bundle.dumps.items() if not name.is_overflow_record and path != skip]
        self._by_node: dict[str | None, list[Path]] = {}
        for path in self._data:
            self._by_node.setdefault(bundle.dumps[path].node, []).append(path)
        self._read: dict[Path, Dump | None] = {}
        self._summaries: dict[tuple[Path, str], Summary | None] = {}

    def run(self) -> Findings:
        if recorded := self._first_recorded():
            self._from_record(*recorded)
        elif path := next((path for path in self._data if self._bad(path, "input", "output", "buffer")), None):
            self._report(path, Certainty.INFERRED, [])
        else:
            dumps = [path for path in self._data if self._read[path]]
            self._findings.checked += [counted(len(dumps), "Ascend dump")] if dumps else []
            self._findings.checked += [counted(len(self._records), "overflow record")] if self._records else []
            self._findings.not_checked += [_DETECTION] if dumps and not self._records else []
        return self._findings

    def _dump(self, path: Path) -> Dump | None:
        if path not in self._read:
            try:
                self._read[path] = dump.read(path)
            except (InputError, OSError) as error:
                self._read[path] = None
                self._findings.gaps.append(self._bundle.problem(path, error))
        return self._read[path]

    def _first_recorded(self) -> tuple[Path, Overflow] | None:
        for path in self._records:
            record = self._dump(path)
            for tensor in record.having("output") if record else ():
                try:
                    if found := overflow_record.parse(tensor.raw()[:_LONGEST_RECORD].tobytes()):
                        return path, found[0]
                except ValueError as error:
                    self._findings.gaps.append(f"{self._bundle.name(path)} holds {error}")
        return None

    def _from_record(self, record: Path, overflow: Overflow) -> None:
        names = self._bundle.dumps
        kinds = ", ".join(overflow.kinds) or "overflow"
        text = (
            f"{kinds} ({overflow.unit} status {overflow.status:#x}) in stream {overflow.stream}, task {overflow.task}"
        )
        note = Note(f"{text}: the first record, {self._bundle.name(record)}", "overflow")
        of_task = [path for path in self._data if names[path].is_of(overflow.stream, overflow.task)]
        if path := self._nearest(of_task, record):
            self._report(path, Certainty.OBSERVED, [note])
        else:
            summary = f"task {overflow.task} of stream {overflow.stream} was the first to overflow"
            self._add(Fault(cause=Cause.NON_FINITE, summary=summary), [note])
            self._findings.not_checked.append("the node that overflowed (give the dumps written beside the record)")

    def _nearest(self, paths: list[Path], to: Path) -> Path | None:
        """Each iteration has a folder, and a node a dump in each."""
        times = self._bundle.dumps
        return min(
            paths, key=lambda path: (path.parent != to.parent, abs(times[path].time - times[to].time)), default=None
        )

    def _bad(self, path: Path, *roles: str) -> list[tuple[DumpedTensor, Summary]]:
        """The tensors with Inf or NaN. Minus infinity alone is a mask, unless an overflow was recorded."""
        dumped = self._dump(path)
        if dumped is None:
            return []
        found = list(values.on_chip(dumped)) if "buffer" in roles else []
        for tensor in dumped.having(*roles):
            if values.is_float(tensor.dtype):
                if (path, tensor.label) not in self._summaries:
                    self._summaries[path, tensor.label] = values.summary(tensor)
                if summary := self._summaries[path, tensor.label]:
                    found.append((tensor, summary))
        if self._records:
            return [(tensor, summary) for tensor, summary in found if summary.bad or summary.saturated]
        return [(tensor, summary) for tensor, summary in found if summary.bad and not summary.only_minus_infinity]

    def _name(self, path: Path) -> str:
        dumped, name = self._dump(path), self._bundle.dumps[path]
        return (dumped and dumped.node) or name.node or f"task {name.task}"

    def _report(self, first: Path, certainty: Certainty, evidence: list[Note]) -> None:
        origin, trail = first, {first: self._name(first)}
        while (earlier := self._producer(origin)) and earlier not in trail:
            origin, trail[earlier] = earlier, self._name(earlier)
        name, names = trail[origin], list(trail.values())
        if len(names) > 2 * _TRAIL_ENDS + 1:
            names[_TRAIL_ENDS:-_TRAIL_ENDS] = [f"{len(names) - 2 * _TRAIL_ENDS:,} more"]
        if len(names) > 1:
            certainty = Certainty.INFERRED
            evidence.append(Note(" <- ".join(names), "upstream", certainty))
        if self._bad(origin, "input"):
            summary = f"{name} was given Inf, NaN or saturated values, and is the first dumped node to have them"
            self._findings.not_checked.append(self._beyond(origin))
        elif self._dump(origin) is None:
            summary = f"{name} was the first node to overflow"
        else:
            summary = f"{name} is the first node to overflow or make Inf or NaN from good inputs"
        for path in dict.fromkeys([origin, first]):
            rows = [f"{t.label:<11}  {t.described}  {s}" for t, s in self._bad(path, "input", "buffer", "output")]
            evidence.append(Note(self._bundle.name(path), "dump", lines=rows))
        self._add(Fault(cause=Cause.NON_FINITE, summary=summary, certainty=certainty, operator=name), evidence)

    def _producer(self, path: Path) -> Path | None:
        """The dump of the node that made one of this one's bad inputs."""
        pending, seen = self._bad_sources(path), set()
        while pending:
            name = pending.pop(0)
            if name in seen:
                continue
            seen.add(name)
            if nearest := self._nearest(self._by_node.get(flattened(name), []), path):
                if self._bad(nearest, "output", "input"):
                    return nearest
            elif node := self._node(name):
                pending += [source[0] for source in node.sources if source]  # A reshape, say, runs no task.
        return None

    def _node(self, name: str) -> Node | None:
        found = self._bundle.node(name)
        return found[1] if found else None

    def _bad_sources(self, path: Path) -> list[str]:
        bad = {tensor.index for tensor, _ in self._bad(path, "input")}
        node = self._node(self._name(path)) if bad else None
        return [source[0] for index, source in enumerate(node.sources if node else []) if source and index in bad]

    def _beyond(self, origin: Path) -> str:
        sources = [f"{node.name}, a {node.type}" for name in self._bad_sources(origin) if (node := self._node(name))]
        return f"{' and '.join(sources)}, which fed it ({_ALL_DUMPS})" if sources else _GRAPH

    def _add(self, fault: Fault, evidence: list[Note]) -> None:
        advice = "Check the range of that node's inputs. Keeping it in float32, or a lower loss scale, avoids overflow."
        self._findings.events.append(
            Event(fault=fault, witness=Witness.RECORDER, evidence=evidence, next_steps=[Step(advice)])
        )
