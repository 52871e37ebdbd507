"""Judge a run folder. `run` and `explain` share this."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from firstfault.judge import judge
from firstfault.model.cause import Outcome
from firstfault.model.event import Findings
from firstfault.model.fault import Note
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted
from firstfault.platforms import registry
from firstfault.platforms.api import Platform
from firstfault.recorded.exit_status import OWN_CLOCK_ERROR, add_endings, cut_short
from firstfault.recorded.kernel_messages import concerning
from firstfault.recorded.shared_files import overwritten_by_two_ranks
from firstfault.recorded.unhooked import own_up_to_loader_errors, unwatched_programs
from firstfault.runfolder import kernel_log
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.launch_trace import has_launch_trace
from firstfault.runfolder.process_tree import Tree
from firstfault.runfolder.transcript import Arrivals, last_line, output_files
from firstfault.workflows.analysis.next_steps import unseen_kernels


def judge_run(run: SavedRun) -> Verdict:
    tree = Tree(run.path)
    findings = findings_of(run, tree, outputs_of([run])[0])
    add_hang([run], findings)
    if not run.member:  # whose kernel may run on another host
        findings.gaps += unseen_kernels([run])
    verdict = judge(findings, status_of(run))
    verdict.exit_status, verdict.run_folder = run.exit_status, str(run.path) if run.path.is_dir() else None
    if verdict.outcome is Outcome.CLEAN and not tree.device_users:
        verdict.summary += "; no GPU call was seen"
    if verdict.outcome is Outcome.INCONCLUSIVE and status_of(run) and not verdict.evidence:
        verdict.evidence += [Note(line, "last line") for line in last_line(run.path)]
    if run.settings.capture:
        from firstfault.workflows.replay.pack import attach_capsule

        try:
            attach_capsule(run, verdict)
        except Exception as error:  # a damaged capsule or recording must not cost the verdict
            verdict.not_checked.append(f"the capsule is unusable: {error}")
    return verdict


def add_hang(runs: Sequence[SavedRun], findings: Findings) -> None:
    """Add what the ranks' collectives and the snapshots of a stall show, which takes all the hosts together."""
    if any((run.path / "snapshot.json").exists() or any(run.path.glob("processes/*/groups")) for run in runs):
        from firstfault.recorded.hangs import findings as hangs

        try:
            hangs.add_hang(runs, findings)
        except Exception as error:
            findings.gaps.append(f"the collectives and stacks could not be read: {type(error).__name__}: {error}")


def status_of(run: SavedRun) -> int | None:
    """The exit status, as far as it is a sign of a fault."""
    return 0 if cut_short(run) else run.hidden_status or run.exit_status


def findings_of(run: SavedRun, tree: Tree, output: Findings) -> Findings:
    findings = Findings(gaps=list(run.gaps))
    findings.extend(unwatched_programs(run, tree))
    findings.extend(recorded_findings(run))
    if run.settings.trace and has_launch_trace(run.path):
        from firstfault.workflows.analysis.launch_traces import launch_findings

        findings.extend(_or_gap("the trace of launches", partial(launch_findings, run)))
    findings.extend(output)
    own_up_to_loader_errors(findings)
    findings.extend(_or_gap("the kernel log", partial(_kernel_lines, run, tree, findings)))
    findings.warnings += overwritten_by_two_ranks(run, tree)
    findings.not_checked += run.not_checked
    if count := run.processes_left_out:
        processes = counted(count, "ended process", "ended processes")
        findings.not_checked.append(f"the recordings of {processes}, removed to keep the folder small")
    add_endings(run, tree, findings)
    if tree.exits or tree.deaths:
        from firstfault.recorded.hidden_failures import add_hidden_failure

        add_hidden_failure(run, tree, findings, scan)
    annotate(run, findings)
    for event in findings.events:
        event.time_error = OWN_CLOCK_ERROR
    return findings


def recorded_findings(run: SavedRun) -> Findings:
    """What the hooks and the drivers wrote. The program may still be running."""
    findings = Findings()

    def read(platform: Platform) -> None:
        matches = (path for pattern in platform.run_files for path in run.path.glob(pattern))
        if platform.read_run and (not platform.run_files or any(matches)):
            findings.extend(platform.read_run()(run))

    registry.each(read, findings.gaps, "the {} recording could not be read")
    return findings


def annotate(run: SavedRun, findings: Findings) -> None:
    """Let each platform add what it recorded to the events that others found."""
    failure = "the {} details could not be read"
    registry.each(lambda p: p.annotate()(run, findings) if p.annotate else None, findings.not_checked, failure)


def scan(*logs: Path) -> Findings:
    """The events in the folders' logs, timed by our own clock, which is also the recorder's."""
    from firstfault.workflows.analysis.logs import scan_logs

    findings = scan_logs(logs)
    arrivals = cache(lambda log: Arrivals(Path(log)))
    for event in findings.events:
        place = event.fault.log
        event.time = arrivals(place.file).of(place.line) if place and place.file and place.line else None
    return findings


def outputs_of(runs: Sequence[SavedRun]) -> list[Findings]:
    """What each one's output says. They are read together: only all of them show which rank never arrived."""
    logs = {str(log): number for number, run in enumerate(runs) for log in output_files(run.path)}
    outputs = [_or_gap("the program's output", lambda: scan(*map(Path, logs))), *(Findings() for _ in runs[1:])]
    events, outputs[0].events = outputs[0].events, []
    for event in events:
        outputs[logs.get((event.fault.log and event.fault.log.file) or "", 0)].events.append(event)
    for run, output in zip(runs, outputs, strict=True):
        output.checked = ["the program's output"]
        if run.lines_left_out:
            lines = counted(run.lines_left_out, "line")
            output.not_checked.append(f"{lines} from the middle of the output were not kept")
    return outputs


def _kernel_lines(run: SavedRun, tree: Tree, own: Findings) -> Findings:
    logs = [run.path / name for name in kernel_log.KERNEL_LOGS if (run.path / name).exists()]
    if not logs:
        return Findings()
    logged = scan(*logs)
    findings = concerning(run, logged.events, tree, own)
    findings.rules = logged.rules
    return findings


def _or_gap(what: str, read: Callable[[], Findings]) -> Findings:
    """The program has run, maybe for days: one reader's failure must not cost the others' evidence."""
    try:
        return read()
    except Exception as error:
        return Findings(gaps=[f"{what} could not be read: {type(error).__name__}: {error}"])
