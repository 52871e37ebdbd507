"""Report the first launch with equal inputs and another output, in one traced run or between two."""

import shlex
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from firstfault.capsules.taken import kind_of
from firstfault.judge import judge
from firstfault.model.cause import Action, Cause, Certainty, Outcome
from firstfault.model.divergence import Divergence, Reason
from firstfault.model.errors import InputError
from firstfault.model.event import Event, Findings, Role
from firstfault.model.fault import Fault, Launch, Note, Step
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted, first_few
from firstfault.recorded.launches.overlaps import first_stale_read, rival_writer, unfinished_input
from firstfault.recorded.launches.pairs import Pair, Tolerance, distance
from firstfault.recorded.launches.search import Search, between, within
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.launch_trace import Flag, LaunchTrace, TracedBuffer, TracedLaunch, read_launch_traces
from firstfault.runfolder.tables import DamagedRecording
from firstfault.workflows.replay.pack import replayer_of, short_name

_NAMES_SHOWN = 3


def launch_findings(run: SavedRun) -> Findings:
    """What `run --trace` adds to its own verdict."""
    searches = [within(trace, Tolerance()) for trace in read_launch_traces(run.path)]
    findings = _coverage(searches, [search.trace for search in searches])
    findings.events += [wrong_launch(search, run) for search in searches if search.wrong]
    findings.events = findings.events or stale_reads([search.trace for search in searches])
    findings.warnings += map(Note, _varying(searches))
    return findings


def compare_launches(first: Sequence[SavedRun] | None, second: Sequence[SavedRun], tolerance: Tolerance) -> Verdict:
    """Compare the second run's launches with each other and, if there is a first run, with its."""
    ours, theirs = _traces(second), _traces(first or [])
    alone = [within(trace, tolerance) for trace in ours]
    paired = [between(one, other, tolerance) for one, other in zip(theirs, ours, strict=False)]
    findings = _coverage(paired or alone, [*theirs, *ours])
    divergence = Divergence(compared=sum(len(search.pairs) for search in paired or alone))
    divergence.identical = sum(pair.is_identical for search in paired or alone for pair in search.pairs)
    # Of two searches that find the same launch, the one within a run knows which output is the usual one.
    if wrong := min((s for s in alone + paired if s.wrong), key=lambda s: s.wrong[0].other.time, default=None):
        findings.events.append(wrong_launch(wrong, second[0]))
        divergence.reason, divergence.distance = Reason.RESULT, _distance(wrong.wrong[0])
    elif parted := next(filter(None, map(_other_input, paired)), None):
        findings.events.append(parted)
        divergence.reason = Reason.INPUT
    elif first:
        findings.gaps += _gaps_between(paired, len(theirs) != len(ours))
    else:
        findings.gaps += _varying(alone) or ([] if divergence.compared else ["no two launches had equal inputs"])
        again = shlex.join(["firstfault", "run", "--trace", "--", *second[0].command])
        findings.next_steps += [Step("Trace a second run, and compare the two:", again)] if findings.gaps else []
    findings.events = findings.events or stale_reads(ours)
    has_failed = any(run.exit_status != 0 for run in (*(first or ()), *second))
    if has_failed and not findings.events:
        findings.gaps.append(
            "the traced launches agree, but the program failed: the same way each time, or on the host"
        )
    verdict = judge(findings, int(has_failed and bool(findings.events)))
    if verdict.outcome is Outcome.CLEAN:
        verdict.summary = f"equal inputs gave equal outputs, in {counted(divergence.compared, 'launch', 'launches')}"
        verdict.summary += "" if divergence.identical == divergence.compared else ", up to rounding and order"
    verdict.divergence = divergence
    return verdict


def wrong_launch(search: Search, run: SavedRun, first_run: str = "A") -> Event:
    pair = search.wrong[0]
    launch, usual, name = pair.other, pair.usual, _name(search.trace, pair.other)
    agreeing = 1 if search.is_between else search.agreeing(pair)
    others = f"launch {usual.number:,}" + (f" of {first_run}" if search.is_between else "")
    others += f" and {counted(agreeing - 1, 'other')}" if agreeing > 1 else ""
    fault = _fault(
        search.trace,
        launch,
        f"{name} gave another output in launch {launch.number:,} than in {others}, from equal inputs",
    )
    far = _distance(pair)
    buffers = ", ".join(_described(launch.memory[at]) for at in pair.differing)
    evidence = [Note(buffers + ("" if far is None else f", by about {100 * far:.2g}%"), "differs")]
    if agreeing == 1:
        evidence.append(Note("either of the two may be the wrong one", "which"))
    if pair.stale:
        fault.certainty = Certainty.INFERRED
        stale = ", ".join(_buffer_name(launch.memory[at]) for at in pair.stale)
        text = f"{stale} held other bytes beforehand, which made no difference in the kernel's other launches"
        evidence.append(Note(text, "inputs", Certainty.INFERRED))
    if len(search.wrong) > 1:
        numbers = first_few((f"{each.other.number:,}" for each in search.wrong[1:]), _NAMES_SHOWN)
        evidence.append(
            Note(f"{len(search.wrong):,} of {len(search.pairs):,} compared launches; later, {numbers}", "how often")
        )
    steps = []
    if rivalry := _rivalry(search.trace, launch):
        evidence.append(rivalry)
        steps.append(Step("If nothing orders the two, make the one wait for the other with an event."))
    diagnose = shlex.join(["firstfault", "diagnose", "--", *run.command])
    steps.append(Step("Capture that launch, and see whether it is right alone:", diagnose, Action.DIAGNOSE))
    event = Event(fault=fault, time=launch.time / 1e9, evidence=evidence, next_steps=steps)
    return _race(search.trace, launch, fault.summary) or event


def _rivalry(trace: LaunchTrace, launch: TracedLaunch) -> Note | None:
    """Name work on another stream that had one of the launch's buffers, if either of the two changed it."""
    for buffer in (buffer for buffer in launch.memory if buffer.is_contested):
        if buffer.changed_words or not buffer.rival or rival_writer(trace, buffer):
            rival = f"launch {buffer.rival:,}" if buffer.rival else "a copy"
            text = f"{rival}, on another stream or queue, had {_buffer_name(buffer)} too, and may have overlapped"
            return Note(f"{text} launch {launch.number:,}", "suspect", Certainty.INFERRED)
    return None


def stale_reads(traces: Sequence[LaunchTrace]) -> list[Event]:
    """With no wrong output to show for it, such a race is a fault only if the program failed."""
    races = (_race(trace, launch, None) for trace in traces if (launch := first_stale_read(trace)))
    return [replace(race, role=Role.ERROR) for race in races if race]


def _race(trace: LaunchTrace, launch: TracedLaunch, effect: str | None) -> Event | None:
    """Report a launch that began before the launch that writes its input had finished."""
    if not (found := unfinished_input(trace, launch)):
        return None
    buffer, writer = found
    name, other, read = _name(trace, launch), _name(trace, writer), _buffer_name(buffer)
    fault = _fault(trace, launch, f"{name} reads {read} while {other}, on another stream or queue, is still writing it")
    fault.cause, fault.certainty = Cause.DATA_RACE, Certainty.INFERRED
    where = f", from {writer.site}" if writer.site else ""
    evidence = [Note(f"by launch {writer.number:,}{where}, whose output was not there when this one began", "written")]
    evidence += [Note(effect, "effect")] if effect else []
    advice = Step(f"Make {name} wait for {other}: give it that launch's event, or use one stream or queue for both.")
    return Event(fault=fault, time=launch.time / 1e9, evidence=evidence, next_steps=[advice])


def _other_input(search: Search) -> Event | None:
    """None where the difference may have grown from rounding in earlier launches."""
    if not search.other_input:
        return None
    one, launch = search.other_input
    unequal = [b for a, b in zip(one.memory, launch.memory, strict=False) if (a.size, a.before) != (b.size, b.before)]
    writers = {
        b.after: e for e in search.trace.launches if e.number < launch.number for b in e.memory if b.changed_words
    }
    rounded = search.rounded if search.rounded and search.rounded.number < launch.number else None
    if rounded and any(buffer.before in writers for buffer in unequal):
        return None
    # What a writable buffer held is the least likely to matter.
    buffer = min(unequal, key=lambda buffer: buffer.is_writable, default=None)
    if one.scalars != launch.scalars and (buffer is None or buffer.is_writable):
        buffer = None
    what = f"other bytes in {_described(buffer)}" if buffer else "other scalar arguments"
    name = _name(search.trace, launch)
    fault = _fault(search.trace, launch, f"the runs part at launch {launch.number:,}, where {name} was given {what}")
    advice = "Look at what the host gives this launch: a seed, a file, a copy that it did not wait for."
    evidence = list(filter(None, [_rivalry(search.trace, launch)]))
    if buffer and (writer := writers.get(buffer.before)):
        source = f"launch {writer.number:,}, of {_name(search.trace, writer)}, whose output could not be compared"
        evidence.append(Note(source, "from", Certainty.INFERRED))
        advice = "Check that launch with `firstfault diagnose`."
    elif buffer:
        source = "the host, a copy, or memory that was never written: no traced launch left those bytes"
        evidence.append(Note(source, "from", Certainty.INFERRED))
    if rounded:
        fault.certainty = Certainty.INFERRED
        text = f"launch {rounded.number:,} differs by rounding or order, which the host may have passed on"
        evidence.append(Note(text, "earlier"))
    event = Event(fault=fault, evidence=evidence, next_steps=[Step(advice)])
    return _race(search.trace, launch, fault.summary) or event


def _gaps_between(searches: list[Search], unequal_processes: bool) -> Iterator[str]:
    for search in searches:
        if search.other_input and search.rounded:
            yield (
                f"the runs differ by rounding or order from launch {search.rounded.number:,} on, and by more at launch "
                f"{search.other_input[1].number:,}, whose inputs are no longer equal"
            )
        if search.unpaired:
            names = first_few((_name(search.trace, launch) for launch in search.unpaired), _NAMES_SHOWN)
            yield f"the launches that both runs made agree, but one made {len(search.unpaired):,} more, of {names}"
    if unequal_processes:
        yield "the runs have different numbers of processes"
    if not any(search.pairs for search in searches):
        yield "no launch had equal inputs in the two runs"


def _coverage(searches: list[Search], traces: list[LaunchTrace]) -> Findings:
    findings = Findings()
    if compared := sum(len(search.pairs) for search in searches):
        findings.checked.append(f"the outputs of {counted(compared, 'launch', 'launches')} with repeated inputs")
    if single := sum(len(search.trace.launches) for search in searches) - compared:
        findings.not_checked.append(f"{counted(single, 'traced launch', 'traced launches')} whose inputs no other had")
    for trace in traces:
        with trace.recording.noting_gaps(findings):
            if hidden := [_name(trace, launch) for launch in trace.launches if launch.flags & Flag.HAS_HIDDEN_INPUTS]:
                reach = "which may read textures, or follow pointers in their buffers"
                findings.not_checked.append(f"the outputs of {first_few(hidden, _NAMES_SHOWN)}, {reach}")
    launches = [launch for trace in traces for launch in trace.launches]
    if any(buffer.is_contested and buffer.changed_words for launch in launches for buffer in launch.memory):
        findings.not_checked.append("buffers that two streams or queues were writing at once")
    if any(launch.flags & Flag.HOST_WAITED for launch in launches):
        findings.warnings.append(Note("tracing made the host wait for some launches, which can hide a race"))
    return findings


def _varying(searches: list[Search]) -> list[str]:
    names = [short_name(kind_of(s.trace.recording), symbol) for s in searches for symbol in sorted(s.varying)]
    why = "a race, or state that is not traced"
    return (
        [f"{first_few(names, _NAMES_SHOWN)} gave another output nearly every time from equal inputs: {why}"]
        if names
        else []
    )


def _traces(runs: Sequence[SavedRun]) -> list[LaunchTrace]:
    try:
        return [trace for run in runs for trace in read_launch_traces(run.path)]
    except DamagedRecording as error:
        raise InputError(f"the trace in {runs[0].path} is unusable: {error}") from error


def _fault(trace: LaunchTrace, launch: TracedLaunch, summary: str) -> Fault:
    replayer = replayer_of(kind_of(trace.recording))
    fault = Fault(cause=Cause.WRONG_RESULT, summary=summary, launched_from=launch.site)
    fault.kernel = replayer.full_name(launch.symbol) if replayer else launch.symbol
    fault.launch = Launch(number=launch.number, of=trace.recording.launch_count)
    trace.recording.stamp([Event(fault=fault)])
    return fault


def _distance(pair: Pair) -> float | None:
    distances = (distance(pair.usual.memory[at], pair.other.memory[at]) for at in pair.differing)
    return max(filter(None, distances), default=None)


def _name(trace: LaunchTrace, launch: TracedLaunch) -> str:
    return short_name(kind_of(trace.recording), launch.symbol)


def _buffer_name(buffer: TracedBuffer) -> str:
    return buffer.name or f"argument {buffer.argument}"


def _described(buffer: TracedBuffer) -> str:
    return f"{_buffer_name(buffer)} ({counted(buffer.size, 'byte')})"
