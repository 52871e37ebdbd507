"""PyTorch's flight-recorder dumps."""

import json
import os
import pickle
import subprocess
import sys

import pytest

import firstfault

RANK_PROGRAM = """
import os, pickle, sys, time, torch, torch.distributed as dist
folder, is_child = sys.argv[1], os.fork() == 0
rank = int(is_child)
dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
def trace():
    return torch._C._distributed_c10d._dump_fr_trace(includeStackTraces=False)
def dump(name):
    os.makedirs(f"{folder}/{name}", exist_ok=True)
    with open(f"{folder}/{name}/trace_{rank}", "wb") as file:
        file.write(trace())
dist.all_reduce(torch.ones(4))
while not pickle.loads(trace())["entries"][0]["retired"]:  # Gloo wakes the caller first
    pass
dump("together")
if rank == 0:
    work = dist.broadcast(torch.ones(4), src=1, async_op=True)
dump("apart")
if is_child:  # its exit would fail the broadcast, which must still be waiting when rank 0 dumps
    while not os.path.exists(f"{folder}/apart/trace_0") or not os.path.getsize(f"{folder}/apart/trace_0"):
        time.sleep(0.01)
else:
    os.wait()
os._exit(0)
"""


def call(number, state="completed", operation="all_reduce", group="0", size=8):
    return {
        "process_group": (group, ""),
        "collective_seq_id": number,
        "profiling_name": f"nccl:{operation}",
        "input_sizes": [[size]],
        "input_dtypes": ["Float"],
        "state": state,
        "retired": state == "completed",
        "frames": [{"name": "step", "filename": "train.py", "line": 10 + number}],
    }


DONE = [call(1), call(2)]
WAITING = [*DONE, call(3, "started")]


@pytest.fixture
def dumps(tmp_path):
    def dumps(*ranks, encode=lambda dump: pickle.dumps(dump, 2), version="2.4"):
        groups = {"0": {"ranks": str(list(range(len(ranks))))}, "1": {"ranks": "[1, 2]"}, "2": {"ranks": "[1, 2]"}}
        for rank, entries in enumerate(ranks):
            if entries is not None:
                dump = {"version": version, "pg_config": groups, "entries": entries}
                (tmp_path / f"nccl_trace_rank_{rank}").write_bytes(encode(dump))
        return firstfault.explain(tmp_path)

    return dumps


@pytest.mark.parametrize("encode", [pickle.dumps, lambda dump: json.dumps(dump).encode()])
def test_the_rank_that_never_called_is_named(dumps, encode):
    verdict = dumps(WAITING, WAITING, DONE, WAITING, encode=encode)
    assert (verdict.fault.cause, verdict.fault.rank) == ("collective-timeout", 2)
    assert {"all_reduce", "3"} <= set(verdict.summary.split())
    assert "train.py:13" in verdict.evidence[0].text and "train.py:12" in verdict.evidence[1].text


def test_dumps_of_a_healthy_job_are_clean_even_if_taken_at_different_moments(dumps):
    assert dumps(DONE, DONE[:1], DONE[1:]).outcome == "clean"


def test_a_rank_with_no_dump_is_the_suspect(dumps):
    assert dumps(WAITING, None, WAITING).fault.rank == 1


def test_one_dump_of_many_blames_nobody(dumps):
    assert dumps(WAITING, None, None, None).outcome == "inconclusive"


def test_when_all_have_called_no_rank_is_blamed(dumps):
    assert dumps(WAITING, WAITING).summary == "every rank called all_reduce number 3 alike, and none had finished it"


def test_a_gloo_call_that_one_rank_has_retired_is_stuck_only_if_another_never_made_it(dumps):
    waiting = call(1, "scheduled") | {"profiling_name": "gloo:all_reduce"}
    retired = waiting | {"retired": True}
    assert dumps([waiting], [retired]).outcome == "clean"
    assert dumps([waiting], [retired], []).fault.rank == 2


@pytest.mark.parametrize("odd", [call(3, "started", "broadcast"), call(3, "started", size=9)])
def test_the_rank_that_called_something_else_is_named(dumps, odd):
    fault = dumps(WAITING, [*DONE, odd], WAITING).fault
    assert (fault.cause, fault.rank, str(fault.launched_from)) == ("collective-mismatch", 1, "train.py:13")


def test_uneven_sizes_are_no_mismatch_where_they_are_allowed(dumps):
    assert dumps(*([call(1, "started", "all_to_all", size=size)] for size in (3, 5))).fault is None


def test_a_wait_is_followed_through_another_group(dumps):
    assert dumps(WAITING, [*DONE, call(1, "started", group="1")], DONE).fault.rank == 2


def test_a_deadlock_between_groups_blames_no_single_rank(dumps):
    fault = dumps(DONE, *([*DONE, call(1, "started", group=group)] for group in "12")).fault
    assert (fault.cause, fault.rank) == ("deadlock", None)


def transfer(name, state="started", number=1):
    return call(2, state, name) | {"is_p2p": True, "p2p_seq_id": number}


def test_receives_that_wait_for_each_other_are_a_deadlock(dumps):
    assert dumps([*DONE, transfer("recv 0<-1")], [*DONE, transfer("recv 1<-0")]).fault.cause == "deadlock"
    assert dumps([*DONE, transfer("recv 0<-1")], [*DONE, transfer("send 1->0")]).outcome == "inconclusive"
    assert dumps([*DONE, transfer("recv 0<-1")], DONE).fault.rank == 1


def test_a_finished_batch_of_transfers_is_clean(dumps):
    batch = [transfer("recv 0<-1", "scheduled"), transfer("coalesced", "completed")]
    assert dumps([*DONE, *batch], DONE).outcome == "clean"


def test_a_mismatch_that_completed_is_found_before_the_wait_that_it_led_to(dumps):
    verdict = dumps(WAITING, [call(1), call(2, operation="broadcast")], WAITING)
    assert (verdict.fault.cause, verdict.fault.rank, verdict.fault.source.line) == ("collective-mismatch", 1, 12)


def test_the_dumps_explain_a_logs_timeout_and_an_error_explains_them(dumps, tmp_path):
    timeout = "[rank0]: Watchdog caught collective operation timeout: WorkNCCL(SeqNum=3)\n"
    (tmp_path / "job.log").write_text(timeout)
    fault = dumps(WAITING, DONE, WAITING).fault
    assert (fault.cause, fault.rank, "all_reduce" in fault.summary) == ("collective-timeout", 1, True)
    (tmp_path / "job.log").write_text("[rank1]: KeyError: 'labels'\n" + timeout)
    assert dumps(WAITING, DONE, WAITING).summary == "KeyError: 'labels'"


def test_pickled_code_is_never_run(dumps, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert dumps(WAITING, DONE, encode=lambda dump: pickle.dumps({**dump, "extra": Trap()})).fault.rank == 1
    assert not (tmp_path / "ran").exists()


def test_damaged_and_newer_dumps_are_inconclusive(dumps):
    assert "damaged" in dumps(DONE, encode=lambda dump: pickle.dumps(dump)[:-30]).summary
    assert "format 3.0" in dumps(DONE, version="3.0").summary


def test_real_dumps(tmp_path):
    pytest.importorskip("torch")
    settings = {"TORCH_FR_BUFFER_SIZE": "20", "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, "-c", RANK_PROGRAM, tmp_path], env=os.environ | settings, check=True)
    assert firstfault.explain(tmp_path / "together").outcome == "clean"
    fault = firstfault.explain(tmp_path / "apart").fault
    assert (fault.cause, fault.rank) == ("collective-timeout", 1)
    assert {"broadcast", "2"} <= set(fault.summary.split())
