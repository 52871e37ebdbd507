"""Jobs of several processes."""

import importlib.util
import os
import shutil
import sys

import pytest

from firstfault.model.cause import Cause
from firstfault.model.event import Event, Findings
from firstfault.model.fault import Fault
from firstfault.runfolder.settings import Settings
from firstfault.runfolder.transcript import Arrivals
from firstfault.workflows.analysis.run import judge_run
from firstfault.workflows.recording.record import watch

WRITERS = r"""
#include <fcntl.h>
#include <stdio.h>
int main(void) {
    fopen("by-stream", "w");
    creat("by-creat", 0600);
    openat(AT_FDCWD, "by-openat", O_WRONLY | O_CREAT | O_TRUNC, 0600);
}
"""


def on_two_ranks(script):
    return "sh", "-c", 'for rank in 0 1; do RANK=$rank sh -c "$0"; done', script


def warnings_of(done):
    return [note["text"] for note in done.verdict["warnings"]]


def test_two_ranks_that_overwrite_one_file_get_a_warning(watched):
    done = watched(*on_two_ranks("echo $RANK > result.txt"))
    assert done.verdict["outcome"] == "clean"
    assert "ranks 0 and 1 each overwrote result.txt" in done.stderr


def test_each_way_to_overwrite_is_seen(watched, compiled, tmp_path):
    compiled("writers", WRITERS)
    named = [text.split()[6] for text in warnings_of(watched(*on_two_ranks("./writers")))]
    assert named == ["by-stream:", "by-creat:", "by-openat:"]
    assert (tmp_path / "by-openat").stat().st_mode & 0o777 == 0o600


def test_files_that_ranks_may_share_get_none(watched):
    script = """echo >> all.log; echo > /dev/null; echo > "own-$RANK"; echo > "own-$RANK"; cat all.log
        mkdir -p .cache; echo > .cache/entry; echo > model.lock; [ "$RANK" = 0 ] && echo > best.pt; true"""
    assert warnings_of(watched(*on_two_ranks(script))) == []


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_mpirun(watched, compiled):
    source = """#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>
    int main(void) {
        fclose(fopen("out.dat", "w"));
        if (!atoi(getenv("OMPI_COMM_WORLD_RANK"))) fclose(fopen("written", "w")), pause();
        while (access("written", F_OK)) usleep(10000);
        return *(volatile int *)0;
    }"""
    compiled("solver", source)
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"} if os.getuid() == 0 else {}
    done = watched("mpirun", "--oversubscribe", "-n", "2", "./solver", env=as_root)
    assert (done.verdict["fault"]["cause"], done.verdict["fault"]["rank"]) == ("host-crash", 1)
    assert any("overwrote out.dat" in text for text in warnings_of(done))


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_torchrun_blames_the_rank_that_crashed_and_not_the_one_that_complained(watched, tmp_path):
    (tmp_path / "train.py").write_text("""import ctypes, resource, torch, torch.distributed as dist
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
dist.init_process_group("gloo")
torch.save(torch.ones(1), "model.pt")
dist.barrier()
if dist.get_rank() == 1:
    ctypes.string_at(0)
dist.all_reduce(torch.ones(1))""")
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    done = watched(*torchrun, "--nproc-per-node=2", "train.py", env={"GLOO_SOCKET_IFNAME": "lo"})
    assert (done.returncode, done.verdict["fault"]["cause"], done.verdict["fault"]["rank"]) == (1, "host-crash", 1)
    assert [text for text in warnings_of(done) if "overwrote" in text] == [
        "ranks 0 and 1 each overwrote model.pt: write it from one rank, or put the rank in its name"
    ]


@pytest.mark.parametrize(("delay", "first"), [(0.2, ("host-exception", 1)), (-0.2, ("illegal-address", 0))])
def test_the_earliest_fault_by_our_clock_is_the_cause(add_platform, delay, first):
    traceback = ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "KeyError: 'label'"]
    lines = "\n".join(f"[rank1]: {line}" for line in traceback)
    run = watch(["sh", "-c", 'echo "$0"; exit 1', lines], Settings(), silent=True)
    raised = Arrivals(run.path / "output.log").of(3)
    on_the_device = Event(fault=Fault(cause=Cause.ILLEGAL_ADDRESS, summary="bad read", rank=0), time=raised + delay)
    add_platform(read_run=lambda: lambda _run: Findings(events=[on_the_device]))
    verdict = judge_run(run)
    assert (verdict.fault.cause, verdict.fault.rank) == first
    assert len(verdict.consequences) == 1
