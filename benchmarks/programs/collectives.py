"""Time all_reduce on a group that is recorded and on one that is not, in turns. Run it under `firstfault run`."""

import ctypes
import statistics
import tempfile
import time

import torch
import torch.distributed as dist

CALLS, ROUNDS = 2000, 41
device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
with tempfile.TemporaryDirectory() as folder:
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, init_method=f"file://{folder}/store", rank=0, world_size=1)
    recorded, plain, values = dist.new_group([0]), dist.new_group([0]), torch.ones(8, 4, device=device)
    address = ctypes.c_void_p.from_address(id(hidden := plain._get_backend(device)) + object.__basicsize__).value
    ctypes.pythonapi.firstfault_watch_backend(ctypes.c_void_p(address), None, None, None, b"a benchmark", 1, 0)

    def microseconds(group: dist.ProcessGroup) -> float:
        start = time.thread_time()
        for _ in range(CALLS):
            dist.all_reduce(values, group=group)
        return (time.thread_time() - start) / CALLS * 1e6

    pairs = [(microseconds(recorded), microseconds(plain)) for _ in range(ROUNDS)]
    print(f"took {statistics.median(b for _, b in pairs)} added {statistics.median(a - b for a, b in pairs)}")
    dist.destroy_process_group()
