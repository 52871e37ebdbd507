"""Two ranks under DDP. With `bad`, their replicas drift apart."""

import contextlib
import functools
import os

import torch
from torch import distributed, nn
from torch.distributed.algorithms.ddp_comm_hooks import debugging_hooks, default_hooks
from torch.nn.parallel import DistributedDataParallel

DEVICE = os.environ.get("TEST_DEVICE", "cpu")


def on_two_ranks(main):
    def rank_main(rank, bad, store):
        distributed.init_process_group("gloo", store=distributed.FileStore(store, 2), rank=rank, world_size=2)
        torch.manual_seed(rank + os.getpid())
        main(rank, bad)
        distributed.barrier()

    @functools.wraps(main)
    def run(bad, store="store"):
        fork = torch.multiprocessing.get_context("fork")
        ranks = [fork.Process(target=rank_main, args=(rank, bad, store)) for rank in range(2)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
            assert process.exitcode == 0

    return run


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 2)).to(DEVICE)


def train(model, steps=6, optimizer=None, before=lambda step: None, within=lambda step: contextlib.nullcontext()):
    optimizer = optimizer or torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(steps):
        before(step)
        optimizer.zero_grad()
        with within(step):
            model(torch.randn(6, 4, device=DEVICE)).square().mean().backward()
        optimizer.step()  # @own_schedule


@on_two_ranks
def unfreezes(rank, bad):
    net = network()
    net[3].weight.requires_grad_(not bad)
    model = DistributedDataParallel(net)  # @unfreezes
    train(model, before=lambda step: step == 2 and net.requires_grad_())


@on_two_ranks
def loads_late(rank, bad):
    model = DistributedDataParallel(network())  # @loads_late
    if rank == 0 or not bad:
        nn.init.ones_(model.module[3].bias)
    train(model)


@on_two_ranks
def bypasses(rank, bad):
    model = DistributedDataParallel(network())  # @bypasses
    train(model.module if bad else model)


@on_two_ranks
def own_schedule(rank, bad):
    model = DistributedDataParallel(network())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    decays = rank == 1 or not bad
    train(model, 40, optimizer, lambda step: decays and step == 20 and optimizer.param_groups[0].update(lr=0.01))


@on_two_ranks
def different_on_purpose(rank, _):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    net = network()
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(net, ["3.weight"])
    train(DistributedDataParallel(net))

    model = DistributedDataParallel(network())
    train(model, within=lambda step: model.no_sync() if step >= 2 else contextlib.nullcontext())  # local SGD

    for hook in (debugging_hooks.noop_hook, default_hooks.fp16_compress_hook):
        model = DistributedDataParallel(network())
        model.register_comm_hook(None, hook)
        train(model)

    model = DistributedDataParallel(network())
    train(model, optimizer=ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam))

    model = DistributedDataParallel(network())
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):  # uneven inputs
        with model.join():
            train(model, 2 + rank, optimizer)

    model = DistributedDataParallel(network())
    train(model, 3)
    if rank == 0:  # it goes on alone
        train(network(), 2)
        train(model.module, 3)


def two_jobs(_):
    for store in ("first", "second"):
        bypasses(False, store)
