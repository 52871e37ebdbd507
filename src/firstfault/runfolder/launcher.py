"""Detect Slurm, MPI, torchrun or Kubernetes from the environment, and this task's place in the job."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from msgspec import Struct

_MOST_HOSTS = 100_000
_SLURM_SPECIAL_STEPS = 0xFFFFFFF0  # from here up: the batch script, salloc's shell


class Member(Struct, kw_only=True):
    """One `firstfault run` among those that share an `--out` folder. What the launcher does not say is None."""

    job: str | None = None  # the same for all of a job's attempts
    attempt: str | None = None  # the same for all of an attempt's tasks
    task: int | None = None
    tasks: int | None = None
    host: str | None = None  # as the scheduler calls it
    hosts: str | None = None  # all of them, in Slurm's notation
    starts_together: bool = False  # the launcher starts all tasks within seconds

    @property
    def has_peers(self) -> bool:
        return self.tasks > 1 if self.tasks else self.task is not None


def membership(environment: Mapping[str, str], command: Sequence[str]) -> Member | None:
    """The innermost launcher counts: torchrun often runs under mpirun or srun."""
    get = environment.get
    member = _of_torchrun(environment) or _of_mpi(environment) or _of_slurm(environment)
    member = member or _of_indexed_hosts(environment, command)
    if member:
        member.host = get("SLURMD_NODENAME") if _of_slurm(environment) else None
        member.job = member.job or get("SLURM_JOB_ID")
    return member


def _of_torchrun(environment: Mapping[str, str]) -> Member | None:
    if "TORCHELASTIC_RUN_ID" not in environment:
        return None
    # Its restart count is each host's own, and its default id is "none": neither names an attempt.
    return Member(task=_number(environment.get("RANK")), tasks=_number(environment.get("WORLD_SIZE")))


def _of_mpi(environment: Mapping[str, str]) -> Member | None:
    step = _of_slurm(environment)
    if step and (str(step.task), str(step.tasks)) == (environment.get("PMI_RANK"), environment.get("PMI_SIZE")):
        return None  # srun set both, and says more
    for rank, size in (("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), ("PMI_RANK", "PMI_SIZE")):
        if (task := _number(environment.get(rank))) is not None:
            return Member(task=task, tasks=_number(environment.get(size)), starts_together=True)
    return None


def _of_slurm(environment: Mapping[str, str]) -> Member | None:
    get = environment.get
    step, task = _number(get("SLURM_STEP_ID")), _number(get("SLURM_PROCID"))
    if step is None or task is None or step >= _SLURM_SPECIAL_STEPS or "SLURM_PTY_PORT" in environment:
        return None
    restart = f"-restart{count}" if (count := _number(get("SLURM_RESTART_COUNT"))) else ""
    return Member(
        attempt=f"{get('SLURM_JOB_ID', '')}-{step}{restart}",
        task=task,
        tasks=_number(get("SLURM_STEP_NUM_TASKS") or get("SLURM_NTASKS")),
        hosts=get("SLURM_STEP_NODELIST"),
        starts_together=True,
    )


def _of_indexed_hosts(environment: Mapping[str, str], command: Sequence[str]) -> Member | None:
    """One copy on each host, by Kubernetes or by hand, often before a launcher such as torchrun."""

    def given(name: str) -> str | None:
        option = re.search(rf" --{name.replace('_', '[-_]')}[= ](\S+)", " ".join(command))
        return option[1] if option else environment.get(f"PET_{name.upper()}")

    task = _number(given("node_rank") or environment.get("JOB_COMPLETION_INDEX"))
    fewest, _, most = (given("nnodes") or "").partition(":")
    if (_number(most or fewest) or 0) > 1:
        return Member(task=task, tasks=None if most else _number(fewest))
    if "JOB_COMPLETION_INDEX" in environment:
        return Member(task=task)
    if (tasks := _number(environment.get("WORLD_SIZE")) or 0) > 1:
        return Member(task=_number(environment.get("RANK")), tasks=tasks)
    return None


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[0-9]{1,18}", text) else None


def host_names(notation: str) -> list[str]:
    """`gpu[08-10,12],login` is gpu08, gpu09, gpu10, gpu12 and login."""
    patterns = re.findall(r"(?:[^,\[]|\[[^\]]*\])+", notation)
    return list(islice((name for pattern in patterns for name in _expanded(pattern)), _MOST_HOSTS))


def _expanded(pattern: str) -> Iterator[str]:
    if not (ranges := re.search(r"\[([0-9,-]+)\]", pattern)):
        yield pattern
        return
    for low, high in re.findall(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", ranges[1]):
        for number in range(int(low), int(high or low) + 1):
            for rest in _expanded(pattern[ranges.end() :]):
                yield f"{pattern[: ranges.start()]}{number:0{len(low)}}{rest}"
