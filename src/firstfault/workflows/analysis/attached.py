"""Judge the snapshots that `attach` took, on one host or several."""

import shlex
import sys
from collections.abc import Sequence

from firstfault.model.cause import Action, Outcome
from firstfault.model.fault import Note, Step
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted, rank_list
from firstfault.recorded.hangs.culprit import find_culprit
from firstfault.recorded.hangs.findings import live_verdict, unread_stacks
from firstfault.recorded.hangs.graph import Graph
from firstfault.recorded.hangs.job import Job, read_job
from firstfault.recorded.hangs.stack_groups import stack_groups
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.snapshot import Snapshot
from firstfault.stacks import waits
from firstfault.stacks.waits import Kind

_AGAIN = Step("Attach again in a while: if the lines are the same, the job is not getting anywhere.")
_RECORD = Step(
    "To see which collective the ranks disagree on, start the job under `firstfault run`.", action=Action.RUN
)
_FIND_KERNEL = Step("To find a stuck kernel, use `firstfault run --hang-after S`.", action=Action.RUN)


def judge_attached(runs: Sequence[SavedRun], latest: Snapshot | None = None) -> Verdict:
    gaps: list[str] = []
    newest = {(run.host, tuple(run.command)): run for run in sorted(runs, key=lambda run: run.started)}
    job = read_job(list(newest.values()), gaps, latest)
    graph = Graph(job, assume_waiting=False)
    if culprit := find_culprit(graph):
        verdict = live_verdict(graph, culprit)
        verdict.next_steps += [] if verdict.fault else [_AGAIN]
    else:
        verdict = _with_no_culprit(graph)
    unread = unread_stacks(job)
    verdict.not_checked += gaps + unread + _unseen_ranks(job)
    if not verdict.fault and (gaps or unread or not job.processes):
        verdict.outcome = Outcome.INCONCLUSIVE
        verdict.summary = gaps[0] if gaps else f"could not read {unread[0] if unread else 'any snapshot'}"
    if any(process.denied for process in job.processes.values()):
        verdict.next_steps = _how_to_trace(job) + (verdict.next_steps if verdict.fault else [])
    return verdict


def _with_no_culprit(graph: Graph) -> Verdict:
    processes = list(graph.job.processes.values())
    summary = f"nothing is stuck in {counted(len(processes), 'process', 'processes')}: each works, or waits for input"
    verdict = Verdict(outcome=Outcome.INCONCLUSIVE, summary=summary)
    verdict.stacks, note = stack_groups(graph)
    verdict.evidence = [note] if note else []
    ranks = [(node.process, node.thread) for node in graph.ranks if node.process and node.thread]
    if ranks and all(waits.is_in_some_collective(*rank) for rank in ranks):
        verdict.summary = "every rank here is in a collective or waits for its GPU, and none is seen to be at fault"
        verdict.next_steps = [_AGAIN] + ([] if graph.job.groups else [_RECORD])
    elif stopped := [process for process in processes if process.threads[0].state == "T"]:
        verdict.summary = f"process {stopped[0].pid} is stopped, and no rank here waits for it"
    elif any(node.has(Kind.KERNEL) for node in graph.others) or any(map(waits.spins_beside_gpu, processes)):
        verdict.summary = "a process stays on one line, as when it waits for a kernel"
        verdict.next_steps = [_AGAIN, _FIND_KERNEL]
    else:
        verdict.outcome = Outcome.CLEAN
        if any(process.busy for process in processes):
            verdict.evidence.append(Note("a loop that never ends looks like work: attach again to see it move", "busy"))
    return verdict


def _unseen_ranks(job: Job) -> list[str]:
    size = max((process.world_size or 0 for process in job.processes.values()), default=0)
    unseen = set(range(min(size, 1 << 20))) - {rank.number for rank in job.ranks.values()}
    return [f"{rank_list(unseen)}, on other hosts or ended"] if unseen else []


def _how_to_trace(job: Job) -> list[Step]:
    snapshot = next(each for each in job.snapshots if each and any(process.denied for process in each.processes))
    command = shlex.join(["sudo", sys.executable, "-m", "firstfault", "attach", *map(str, snapshot.roots)])
    if snapshot.ptrace_scope == 3:
        return [Step("Yama's ptrace_scope is 3, which forbids reading any process until the host is restarted.")]
    steps = [Step("This is only what /proc shows to all. For the stacks, attach as root:", command)]
    if snapshot.ptrace_scope:
        text = f"Or, as Yama's ptrace_scope is {snapshot.ptrace_scope}, let users read their own processes:"
        steps.append(Step(text, "sudo sysctl kernel.yama.ptrace_scope=0"))
    text = "A container needs `--cap-add SYS_PTRACE`. A job under `firstfault run` needs no privilege of its own."
    return [*steps, Step(text)]
