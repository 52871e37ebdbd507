"""Detect launchers such as srun, ssh and docker, which start the program where the recorder cannot follow."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from firstfault.model.fault import Step

_RUN = "firstfault run --out"
_IN_A_CONTAINER = f'run [OPTIONS] -v "$PWD/runs:/runs" IMAGE {_RUN} /runs/job -- PROGRAM'
_RIGHT_FORMS = {
    "srun": f"srun [OPTIONS] {_RUN} DIR -- PROGRAM",
    "ssh": "ssh HOST firstfault run -- PROGRAM",
    "kubectl": "kubectl exec POD -- firstfault run -- PROGRAM",
    **{name: f"{name} {_IN_A_CONTAINER}" for name in ("docker", "podman", "nerdctl")},
    **{name: f"{name} exec [OPTIONS] IMAGE firstfault run -- PROGRAM" for name in ("apptainer", "singularity")},
    **dict.fromkeys(("sbatch", "qsub", "bsub"), f"{_RUN} DIR -- PROGRAM    # in the job's script"),
    **dict.fromkeys(("su", "runuser", "gosu"), "firstfault run -- PROGRAM    # as the command that it starts"),
}
_MPI_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun")
_HOST_OPTIONS = ("H", "host", "hosts", "hostfile", "machinefile")


def is_dispatcher(name: str) -> bool:
    return name in _RIGHT_FORMS


def right_form(name: str) -> Step:
    form = _RIGHT_FORMS.get(name, f"{name} [OPTIONS] {_RUN} DIR -- PROGRAM")
    return Step(f"Put firstfault inside {name}, directly before the program:", form)


def dispatcher_of(command: Sequence[str]) -> str | None:
    """The command's own program, if it is one of these. An MPI launcher is, once it is given hosts."""
    name = PurePosixPath(command[0]).name if command else ""
    options = (word.lstrip("-").partition("=")[0] for word in command if word.startswith("-"))
    has_hosts = name in _MPI_LAUNCHERS and any(option in _HOST_OPTIONS for option in options)
    return name if has_hosts or is_dispatcher(name) else None
