"""Fails among a million objects. Usage: failing.py index|memory. It prints when its own work ended."""

import atexit
import sys
import time

import torch

atexit.register(lambda: print("ended", time.time(), flush=True))
records = [{"tokens": [number]} for number in range(500_000)]
if sys.argv[1] == "index":
    model = torch.nn.Embedding(1000, 64).cuda()
    print(model(torch.arange(1001, device="cuda")).sum().item())
else:
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.get_device_properties(0).total_memory)
    for record in records[::-1]:
        record["features"] = torch.empty(2**22, device="cuda")
