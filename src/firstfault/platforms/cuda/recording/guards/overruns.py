"""Report the first overwritten guard as the fault, and any others as warnings."""

from collections.abc import Sequence

from msgspec.structs import replace

from firstfault.model.cause import Cause, Certainty
from firstfault.model.event import Event, Findings
from firstfault.model.fault import Buffer, Fault, Note, Step
from firstfault.model.wording import counted
from firstfault.platforms.cuda.demangle import parameter_types
from firstfault.platforms.cuda.recording.arguments import words
from firstfault.platforms.cuda.recording.guards.culprits import History, guilty_checks
from firstfault.platforms.cuda.recording.guards.zones import POOLED, Damage, Phase, Totals, Zone, broken_zones, totals
from firstfault.platforms.cuda.recording.pointers import when_freed
from firstfault.platforms.cuda.recording.process import KernelRun, Process
from firstfault.platforms.cuda.recording.suspects import place_shared, suspects_note
from firstfault.runfolder.recording import RecordedLaunch

_MOST_OTHERS = 20
_BETWEEN_BUFFERS = 3 * 4096  # two zones, and the driver's rounding
_ELEMENT_BYTES = {"float": 4, "int": 4, "unsigned int": 4, "double": 8, "long": 8, "long long": 8, "__half": 2}
_OWN_POOLS = {"xla_cuda_plugin": "JAX", "libtensorflow": "TensorFlow", "libonnxruntime_providers": "ONNX Runtime"}


def guard_findings(process: Process) -> Findings:
    counts = totals(process.recording)
    findings = _coverage(process, counts)
    history = History(process)
    zones = sorted(broken_zones(process.recording), key=_rank_within_launch)
    while zones and len(findings.warnings) < _MOST_OTHERS:
        event, zones = _first_fault(zones, history, counts)
        if not findings.events:
            findings.events.append(event)
        else:
            findings.warnings.append(Note(f"later, {event.fault.summary}", certainty=event.fault.certainty))
    findings.warnings = list({note.text: note for note in findings.warnings}.values())
    if not findings.events:
        rows = process.recording.rows("cuda-guard-freed-arguments", RecordedLaunch)
        findings.warnings += [_given_freed(process, row) for row in rows]
    return findings


def _coverage(process: Process, counts: Totals) -> Findings:
    findings = Findings()
    if counts.failed_contexts:
        findings.gaps.append("the guards could not be set up: the CUDA driver would not load their kernels")
    elif process.launch_count and not counts.buffers + counts.pooled:
        findings.gaps.append("none of the program's CUDA buffers could be guarded")
    findings.not_checked += [
        f"overruns from one array into another inside {name}'s own pool"
        for library, name in _OWN_POOLS.items()
        if library in process.memory_map
    ]
    return findings


def _given_freed(process: Process, launch: RecordedLaunch) -> Note:
    place = f", from {launch.site}," if launch.site else ""
    return Note(f"{process.name(launch)}{place} was given a pointer to a freed buffer; reads of it are not seen")


def _rank_within_launch(zone: Zone) -> tuple[int, ...]:
    """Rank the guards that one launch overwrote: the one beside its own argument comes first."""
    first = next(iter(guilty_checks(zone)), zone[0])
    return *first.moment, not first.is_argument, not first.touches_buffer, first.in_front


def _first_fault(zones: Sequence[Zone], history: History, counts: Totals) -> tuple[Event, list[Zone]]:
    """Also returns the zones that this fault does not account for."""
    zone, *others = zones
    if zone[0].is_copy:
        return _bad_copy(zone[0], history.process), others
    guilty = guilty_checks(zone)
    damage = next((each for each in guilty if each.is_argument), guilty[0] if guilty else zone[0])
    event = _by_launch(damage, guilty, history) if guilty else _by_unknown(damage, history, counts)
    along = [other for other in others if _is_same_write(damage, other)]
    _describe_damage(event, damage, [other[0] for other in along])
    return event, [other for other in others if other not in along]


def _is_same_write(damage: Damage, other: Zone) -> bool:
    """Match a guard that the same launch overwrote, or a neighbour's that the same overrun ran into."""
    if guilty := guilty_checks(other):
        return damage.phase == Phase.AFTER and any(each.launch == damage.launch for each in guilty)
    distance = other[0].address + other[0].first - (damage.address + damage.last)
    return damage.may_go_on and not other[0].is_copy and 0 < distance * (-1 if damage.in_front else 1) < 1 << 20


def _new_event(damage: Damage, process: Process) -> Event:
    buffer = Buffer(size=damage.size, offset=damage.first, freed=damage.freed, allocated_from=damage.allocated_from)
    fault = Fault(cause=Cause.ILLEGAL_ADDRESS, summary="", buffer=buffer, address=damage.address + damage.first)
    process.place_on_device(fault, damage.device)
    return Event(fault=fault, time=damage.time / 1e9)


def _by_launch(damage: Damage, guilty: Sequence[Damage], history: History) -> Event:
    process = history.process
    event = _new_event(damage, process)
    # Every buffer may be checked after every launch, so a launch that was not given this one is a weaker suspect.
    strong = [each for each in guilty if each.is_argument == damage.is_argument]
    runs = [run for each in strong for run in history.runs(each)]
    bystanders = [run for each in guilty if each not in strong for run in history.runs(each)]
    if len(strong) > 1:
        event.evidence.append(suspects_note(process, runs, "ran at the same time, and each could have done it"))
    elif len(runs) > 1:
        event.evidence.append(suspects_note(process, runs, "of a graph that is checked only as a whole"))
    elif bystanders:
        event.fault.certainty = Certainty.INFERRED
        event.evidence.append(suspects_note(process, bystanders, "running too, but not given this buffer"))
    _name_writer(event, damage, runs, history)
    return event


def _by_unknown(damage: Damage, history: History, counts: Totals) -> Event:
    event = _new_event(damage, history.process)
    runs = history.runs_since_last_check(damage) or []
    text = "no launch that was given this buffer did it: the write came through a pointer kept in memory, or from afar"
    event.evidence.append(Note(text + (", or was a 2-D or 3-D copy" if counts.unchecked_copies else ""), "writer"))
    if runs:
        event.evidence.append(suspects_note(history.process, runs, "made since it was last seen whole"))
    _name_writer(event, damage, [] if counts.unchecked_copies else runs, history)
    if event.fault.kernel:
        event.fault.certainty = Certainty.INFERRED
    return event


def _name_writer(event: Event, damage: Damage, runs: Sequence[KernelRun], history: History) -> None:
    process, fault = history.process, event.fault
    names = list(dict.fromkeys(process.name(run.node) for run in runs))
    writer = " or ".join(names) if 0 < len(names) <= 2 else "something"
    assert fault.buffer
    if runs:
        event.time = min(run.launch.time for run in runs) / 1e9
    if len({run.node.kernel for run in runs}) == 1:
        place_shared(event, process, runs)
        damage = _from_own_argument(event, damage, runs[0].node, process)
        _name_argument(fault, damage, runs[0].node, history)
    fault.summary = f"{writer} wrote {_where(damage, fault.buffer)}"


def _from_own_argument(event: Event, damage: Damage, node: RecordedLaunch, process: Process) -> Damage:
    """A write that jumps its own buffer's zone lands in the next one's."""
    if damage.is_argument or damage.touches_buffer or damage.kind == POOLED:
        return damage
    bad = damage.address + damage.first
    values = [word.value for word in words(process.layout(node), node.kept_arguments)]
    near = [
        row
        for row in process.recording.allocations + process.recording.freed
        if -_BETWEEN_BUFFERS < bad - row.address < row.size + _BETWEEN_BUFFERS
        and any(0 <= value - row.address < row.size for value in values)
    ]
    if len(near) != 1:
        return damage
    own = near[0]
    event.fault.certainty = Certainty.INFERRED
    event.fault.buffer = Buffer(size=own.size, offset=bad - own.address, freed=False, allocated_from=own.site)
    return replace(damage, address=own.address, size=own.size)


def _name_argument(fault: Fault, damage: Damage, node: RecordedLaunch, history: History) -> None:
    buffer = fault.buffer
    pointers = history.pointers_into(node, damage.address, damage.size)
    if not pointers or not buffer or buffer.offset is None:
        return
    types = parameter_types(history.process.symbol(node) or "") or []
    declared = {word.index: types[word.index] if word.index < len(types) else "" for word in pointers}
    writable = [word for word in pointers if not declared[word.index].endswith("const*")] or pointers
    buffer.name = " or ".join(word.name for word in writable[:3])
    # Arithmetic on the pattern may leave a value's low bytes as they were.
    element = _ELEMENT_BYTES.get(declared[writable[0].index].removesuffix("*"), 1)
    if not declared[writable[0].index] and damage.last % 4 == 3 and damage.last > damage.first:
        element = 4
    if damage.size % element == 0:
        buffer.offset -= buffer.offset % element
        fault.address = damage.address + buffer.offset
    for argument in fault.launch.arguments if fault.launch else []:
        if argument.index in declared:
            argument.points_to = _noun(damage)


def _noun(damage: Damage) -> str:
    kind = "tensor" if damage.kind == POOLED else "buffer"
    return f"a {'freed ' if damage.freed else ''}{kind} of {counted(damage.size, 'byte')}"


def _where(damage: Damage, buffer: Buffer) -> str:
    what = f"{buffer.name}, {_noun(damage)}" if buffer.name else _noun(damage)
    side = "before the start of" if (buffer.offset or 0) < 0 else "past the end of"
    return f"{'to' if damage.freed else side} {what}"


def _describe_damage(event: Event, damage: Damage, along: Sequence[Damage]) -> None:
    fault, buffer = event.fault, event.fault.buffer
    assert buffer
    assert buffer.offset is not None
    assert fault.address is not None
    buffer.reach = damage.address + damage.last + 1 - fault.address
    text = f"from offset {buffer.offset:,} to {buffer.offset + buffer.reach - 1:,} ({counted(buffer.reach, 'byte')})"
    text += ", where the guard ends, and maybe further" if damage.may_go_on else ""
    notes = [Note(text, "damage")]
    if along:
        lines = [f"{_side(other)} {_noun(other)}{_allocated(other)}" for other in along[:4]]
        if len(along) > 4:
            lines.append(f"and {len(along) - 4:,} more")
        notes.append(Note("other guards were broken too, so their buffers may hold wrong values", "also", lines=lines))
    if buffer.allocated_from:
        notes.append(Note(f"at {buffer.allocated_from}", "allocated"))
    if damage.freed:
        place = f"at {damage.freed_from}, " if damage.freed_from else ""
        notes.append(Note(place + when_freed(damage.freed_after_launch), "freed"))
    event.evidence[:0] = notes
    event.next_steps.append(_advice(damage))


def _side(damage: Damage) -> str:
    return "inside" if damage.freed else "before" if damage.in_front else "after"


def _allocated(damage: Damage) -> str:
    return f", from {damage.allocated_from}" if damage.allocated_from else ""


def _advice(damage: Damage) -> Step:
    if damage.freed:
        return Step("Keep the buffer alive until its last use; a graph keeps the addresses that it was captured with.")
    return Step("Check the kernel's bounds test or store mask, and the size that it is given, against the buffer's.")


def _bad_copy(damage: Damage, process: Process) -> Event:
    event = _new_event(damage, process)
    fault, size = event.fault, damage.last - damage.first + 1
    assert fault.buffer
    fault.buffer.reach, fault.launched_from = size, damage.site
    verb = "write" if damage.phase == Phase.COPY_TO else "read"
    where = f"{'to' if verb == 'write' else 'from'} {_noun(damage)}" if damage.freed else _where(damage, fault.buffer)
    fault.summary = f"{damage.call} was asked to {verb} {counted(size, 'byte')} {where}"
    if damage.kind != POOLED:
        event.evidence.append(Note("the call failed, as it does without guards, and copied nothing", "refused"))
    if damage.allocated_from:
        event.evidence.append(Note(f"at {damage.allocated_from}", "allocated"))
    event.next_steps.append(_advice(damage) if damage.freed else Step("Check the copy's size, which is in bytes."))
    return event
