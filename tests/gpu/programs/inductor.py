"""Programs that Inductor compiles: `inductor.py NAME`. Each prints its result."""

import sys

import torch


def residual():
    @torch.compile
    def error_of_rounding(x):
        rounded = x.bfloat16().float()
        return x - rounded

    return error_of_rounding(torch.randn(256, 256))


def trains():
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 8))
    compiled, optimizer = torch.compile(model, mode="reduce-overhead"), torch.optim.AdamW(model.parameters())
    for _ in range(8):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = compiled(torch.randn(128, 64)).float().square().mean()
        loss.backward()
        optimizer.step()
    return model[0].weight


def samples():
    weight = torch.randn(32, 32)

    @torch.compile(mode="reduce-overhead")
    def step(x):
        hidden = (x @ weight).tanh() + torch.rand_like(x)
        torch._dynamo.graph_break()
        return (hidden @ weight).sin() + hidden

    return torch.stack([step(torch.randn(4, 32)).clone() for _ in range(6)])


torch.manual_seed(0)
torch.set_default_device("cuda")
print(globals()[sys.argv[1]]().double().sum().item())
