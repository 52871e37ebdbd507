"""Helpers for tests that deal with live processes."""

import sys
import time
from contextlib import suppress

import psutil

RUN = (sys.executable, "-m", "firstfault", "run")


def python(code):
    return (sys.executable, "-c", code)


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def slurm_task(task, *, tasks, per_host=1):
    """What srun tells a task."""
    return {
        "SLURM_JOB_ID": "7",
        "SLURM_STEP_ID": "0",
        "SLURM_PROCID": str(task),
        "SLURM_STEP_NUM_TASKS": str(tasks),
        "SLURM_STEP_NODELIST": f"node[0-{tasks // per_host - 1}]",
        "SLURMD_NODENAME": f"node{task // per_host}",
    }
