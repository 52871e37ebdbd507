"""Eight gloo ranks, of which rank 5 gets stuck on a pipe. It prints the time when they have all stopped moving."""

import os
import sys
import time

import torch
import torch.distributed as dist
import torch.multiprocessing


def work(rank: int, store: str) -> None:
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=8)
    for step in range(21):
        if step == 20 and rank == 5:
            print(f"stuck at {time.time()}", flush=True)
            os.read(os.pipe()[0], 1)
        dist.all_reduce(torch.ones(4))


torch.multiprocessing.start_processes(work, (sys.argv[1],), nprocs=8, start_method="fork")
