"""Everyday PyTorch failures. Usage: causes.py NAME [ok]. `# @name` marks the line that the verdict must give."""

import sys

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn

BAD = "ok" not in sys.argv
GIB = 2**30


def limit_memory(gib):
    torch.cuda.set_per_process_memory_fraction(gib * GIB / torch.cuda.get_device_properties(0).total_memory)


def train(model, loss_of, steps=6):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(steps):
        loss = loss_of(step)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    print(loss.item())


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(100, 16), nn.Embedding(64, 16)

    def forward(self, ids):
        return self.words(ids) + self.places(torch.arange(ids.shape[1], device=ids.device))  # @long_sequence


def long_sequence():
    model = Positions().cuda()
    train(model, lambda step: model(torch.randint(100, (2, 70 if BAD and step == 4 else 64), device="cuda")).sum())


def negative_padding():
    model = nn.Conv2d(3, 5, 1).cuda()

    def loss_of(step):
        masks = torch.randint(5, (2, 8, 8))
        masks[1, 2:, 6:] = -1 if step == 3 else 0
        logits = model(torch.randn(2, 3, 8, 8, device="cuda"))
        return F.cross_entropy(logits, masks.cuda(), ignore_index=-100 if BAD else -1)  # @negative_padding

    train(model, loss_of)


def subscript():
    table, rows = torch.randn(8, 300, device="cuda"), torch.tensor([-300, 5, 300 if BAD else 299], device="cuda")
    picked = table[:, rows]  # @subscript
    print(picked.softmax(0).sum().item())


def large_scatter():
    nodes = torch.zeros(5000, device="cuda")
    edges = torch.randint(5000, (400_000,), device="cuda")
    edges[123_456] = 5007 if BAD else 0
    nodes.scatter_add_(0, edges, torch.ones(400_000, device="cuda"))  # @large_scatter
    print(nodes.sum().item())


def in_backward():
    weight, rows = torch.randn(50, 8, device="cuda", requires_grad=True), torch.arange(20, device="cuda")
    picked = weight.index_select(0, rows)  # @in_backward
    loss = picked.square().sum()
    rows.data[3] = 77 if BAD else 7
    loss.backward()
    print(weight.grad.sum().item())


def in_graph():
    table, ids = nn.Embedding(100, 16).cuda(), torch.zeros(32, dtype=torch.long, device="cuda")
    graph = torch.cuda.CUDAGraph()
    table(ids)
    with torch.no_grad(), torch.cuda.graph(graph):
        out = table(ids)  # @in_graph
    for step in range(4):
        ids.fill_(100 if BAD and step == 2 else step)
        graph.replay()
        print(out.sum().item())


class Twins(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Embedding(40, 64), nn.Embedding(40, 64)

    def forward(self, a, b):
        first = self.first(a)
        second = self.second(b)  # @compiled
        return (second * first).sum()


def compiled():
    model, good = torch.compile(Twins().cuda()), torch.arange(32, device="cuda")
    train(model, lambda step: model(good, good + (9 if BAD and step == 3 else 1)))


@triton.jit(debug=True)
def pick_rows(table, ids, out, rows, WIDTH: tl.constexpr):
    row, columns = tl.load(ids + tl.program_id(0)), tl.arange(0, WIDTH)
    tl.device_assert(row < rows, "no such row")  # @triton_assertion
    tl.store(out + tl.program_id(0) * WIDTH + columns, tl.load(table + row * WIDTH + columns))


def triton_assertion():
    table, out = torch.randn(50, 256, device="cuda"), torch.empty(64, 256, device="cuda")
    pick_rows[(64,)](table, torch.arange(64, device="cuda") % (64 if BAD else 50), out, 50, 256)
    torch.cuda.synchronize()  # the driver prints an assertion only during a wait


def wide_model():
    return nn.Sequential(nn.Linear(256, 4096), nn.GELU(), nn.Linear(4096, 256)).cuda()


def kept_outputs():
    limit_memory(1)
    model, log = wide_model(), {"outputs": []}

    def loss_of(step):
        hidden = model[0](torch.randn(4096, 256, device="cuda"))  # @kept_outputs
        log["outputs"].append(hidden.detach() if BAD else hidden.mean().item())
        return hidden.mean()

    train(model, loss_of, 40)


def summed_loss():
    limit_memory(1)
    model, total = wide_model(), 0
    for _ in range(40):
        loss = model(torch.randn(2048, 256, device="cuda")).square().mean()
        total += loss if BAD else loss.item()
    print(float(total))


def cycles():
    limit_memory(1)
    for _ in range(40):
        batch = [torch.empty(GIB // 16, dtype=torch.uint8, device="cuda")]
        batch.append(batch if BAD else None)


def concatenated():
    limit_memory(1)
    scores = torch.empty(0, device="cuda")
    for _ in range(40):
        batch = torch.ones(2**23, device="cuda")
        scores = torch.cat([scores, batch if BAD else batch[:1]])


def big_batch():
    limit_memory(1)
    model = nn.Sequential(*(wide_model() for _ in range(8)))
    train(model, lambda step: model(torch.randn(8192 if BAD else 64, 256, device="cuda")).mean())


def one_request():
    points = torch.randn(300_000 if BAD else 300, 8, device="cuda")
    print((points @ points.T).sum().item())  # @one_request


def fragmented():
    limit_memory(1.1)
    blocks, kept = [torch.empty(GIB // 8, dtype=torch.uint8, device="cuda") for _ in range(8)], []
    while blocks:
        blocks.pop()
        kept += [torch.empty(size, dtype=torch.uint8, device="cuda") for size in (2**21, GIB // 8 - 2**21)]
    kept = kept[::2] if BAD else []
    print(torch.empty(GIB // 2, dtype=torch.uint8, device="cuda").numel())


def handled():
    limit_memory(1)
    size = 8 * GIB
    while size:
        try:
            print(torch.empty(size, dtype=torch.uint8, device="cuda").numel())
            break
        except torch.cuda.OutOfMemoryError:
            size //= 2


torch.manual_seed(0)
globals()[sys.argv[1]]()
