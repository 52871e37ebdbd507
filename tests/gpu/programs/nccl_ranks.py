"""Two NCCL ranks on one GPU. Start it under torchrun with a scenario's name, and `ok` for its innocent twin."""

import ctypes
import datetime
import os
import sys
import tempfile
import time

RANK, OK = int(os.environ["RANK"]), "ok" in sys.argv
os.environ.update(NCCL_HOSTID=f"host{RANK}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_byte * 128),)


def direct():
    """Call NCCL through ctypes, as vLLM does."""
    dist.init_process_group("gloo")
    nccl, unique, communicator = ctypes.CDLL("libnccl.so.2"), UniqueId(), ctypes.c_void_p()
    nccl.ncclGetUniqueId(ctypes.byref(unique))
    shared = [bytes(unique)]
    dist.broadcast_object_list(shared)
    values = torch.ones(1024, device="cuda")
    nccl.ncclCommInitRank(ctypes.byref(communicator), 2, UniqueId.from_buffer_copy(shared[0]), RANK)
    buffers = ctypes.c_void_p(values.data_ptr()), ctypes.c_void_p(values.data_ptr()), ctypes.c_size_t(1024), 7
    for step in range(4):
        if step == 2 and RANK == 1 and not OK:
            nccl.ncclBroadcast(*buffers, 0, communicator, None)  # @direct
        nccl.ncclAllReduce(*buffers, 0, communicator, None)
        torch.cuda.synchronize()
    dist.barrier()


def join():
    dist.init_process_group("nccl", timeout=datetime.timedelta(seconds=300), device_id=torch.device("cuda:0"))


def skipped():
    join()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8).cuda())
    for step in range(6):
        if step != 3 or RANK == 0 or OK:
            model(torch.ones(2, 8, device="cuda")).sum().backward()  # @skipped
            torch.cuda.synchronize()
    dist.barrier()


def pipe():
    """The twin saves for longer than --hang-after, while the other rank's kernel waits."""
    join()
    values = torch.ones(4, device="cuda")
    dist.all_reduce(values)
    if RANK == 1 and not OK:
        os.read(os.pipe()[0], 1)  # @pipe
    with tempfile.TemporaryFile() as file:
        for _ in range(56 if RANK == 1 else 0):
            torch.save(torch.ones(100), file)
            time.sleep(0.25)
    dist.all_reduce(values)
    values.sum().item()


def receives():
    join()
    values = torch.ones(4, device="cuda")
    dist.all_reduce(values)
    for call in (dist.send, dist.recv) if OK and RANK else (dist.recv, dist.send):
        call(values, 1 - RANK)  # @receives
    torch.cuda.synchronize()


def crossed():
    join()
    groups, values = [dist.new_group([0, 1]) for _ in range(2)], torch.ones(4, device="cuda")
    for order in (groups, groups if OK or RANK else groups[::-1]):
        for group in order:
            dist.all_reduce(values, group=group)  # @crossed
        torch.cuda.synchronize()


def kernel():
    """A kernel that runs for 30 s, and ends by itself."""
    join()
    values = torch.ones(4, device="cuda")
    dist.all_reduce(values)
    torch.cuda.synchronize()
    if RANK == 1:
        torch.cuda._sleep(1 if OK else 50_000_000_000)  # @kernel
        torch.cuda.synchronize()
    dist.all_reduce(values)
    torch.cuda.synchronize()


def captured():
    """Always healthy: collectives under torch.compile's tracing, in a graph, and in groups that were split."""
    join()
    values = torch.ones(4, device="cuda")
    group = dist.split_group(split_ranks=[[0, 1]])
    dist.all_reduce(values, group=group)

    @torch.compile(backend="aot_eager", fullgraph=True)
    def step(x):
        dist.all_reduce(x)
        return x * 2

    step(values.clone())
    dist.all_gather([torch.empty(3 + rank, device="cuda") for rank in range(2)], torch.ones(3 + RANK, device="cuda"))
    dist.all_to_all_single(torch.empty(4, device="cuda"), values)
    dist.reduce_scatter_tensor(torch.empty(2, device="cuda"), values)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(values)
    graph.replay()
    torch.cuda.synchronize()
    del graph
    dist.barrier()


torch.cuda.set_device(0)
globals()[sys.argv[1]]()
dist.destroy_process_group()
