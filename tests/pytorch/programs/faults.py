"""Programs in which a non-finite value does harm."""

import math
import threading

import numpy
import torch
from loop import DEVICE, noise, perceptron, train, train_scaled
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader


def entropy(bad):
    model = perceptron(3)

    def loss_at(step):
        chances = (model(noise(6, 4)) * (1000 if bad and step == 3 else 1)).softmax(-1)
        logs = chances.log()  # @entropy
        return -(chances * logs).sum()

    return train(model, loss_at)


def distance(bad):
    model, points = perceptron(2), noise(6, 4)

    def loss_at(step):
        placed = model(points)
        squares = (placed - placed.roll(0 if bad and step == 2 else 1, 0)).square().sum(-1)
        return squares.sqrt().mean()  # @distance

    return train(model, loss_at)


def unselected_branch(bad):
    model = perceptron()

    def loss_at(step):
        x = model(noise(16, 4))
        x = x - x.mean()
        root = (x if bad else x.clamp_min(1e-3)).sqrt()  # @unselected_branch
        return torch.where(x > 0, root, 0).mean()

    return train(model, loss_at)


def slice_in_place(bad):
    model = perceptron(4)

    def loss_at(step):
        boxes = model(noise(6, 4)).square() * (0 if bad else 1)
        boxes[:, 2:].sqrt_()  # @slice_in_place
        return boxes.sum()

    return train(model, loss_at)


def recomputed(bad):
    model = perceptron(3)

    def angle(x):
        return (x / x.abs().max() * (1 if bad else 0.9)).acos()  # @recomputed

    return train(model, lambda step: checkpoint(angle, model(noise(6, 4)), use_reentrant=False).mean())


def own_backward(bad):
    class Sign(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.sign()

        @staticmethod
        def backward(context, gradient):
            return gradient / (context.saved_tensors[0].round().abs() + (0 if bad else 1))  # @own_backward

    model = perceptron()
    return train(model, lambda step: Sign.apply(model(noise(6, 4))).mean())


def gradient_penalty(bad):
    model = perceptron()

    def loss_at(step):
        x = noise(6, 4).requires_grad_()
        (slope,) = torch.autograd.grad((model(x) * (0 if bad else 1)).sum(), x, create_graph=True)
        return (slope.square().sum(1).sqrt() - 1).square().mean()  # @gradient_penalty

    return train(model, loss_at)


def no_labels(bad):
    model = perceptron(3)

    def loss_at(step):
        labels = torch.full((6,), -100 if bad and step == 4 else 1, device=DEVICE)
        return functional.cross_entropy(model(noise(6, 4)), labels)  # @no_labels

    return train(model, loss_at)


def masked_row(bad):
    model = perceptron(5)

    def loss_at(step):
        lengths = torch.tensor([5, 0 if bad and step == 1 else 2, 3], device=DEVICE)
        scores = model(noise(3, 4)).masked_fill(torch.arange(5, device=DEVICE) >= lengths[:, None], -math.inf)
        return (scores.softmax(-1) * noise(3, 5)).sum()  # @masked_row

    return train(model, loss_at)


def masked_entropy(bad):
    model = perceptron(5)

    def loss_at(step):
        logs = model(noise(3, 4)).masked_fill(torch.eye(3, 5, device=DEVICE) > 0, -math.inf).log_softmax(-1)
        return (logs.exp() * (logs if bad else logs.clamp_min(-30))).sum()  # @masked_entropy

    return train(model, loss_at)


def single_sample(bad):
    model = perceptron()

    def loss_at(step):
        rewards = noise(1 if bad and step == 2 else 6, 1)
        advantages = rewards / (rewards.std() + 1e-8)  # @single_sample
        return (model(noise(len(rewards), 4)) * advantages).mean()

    return train(model, loss_at)


def half_adam(bad):
    model = perceptron().to(torch.float16 if bad else torch.float32)
    optimizer, x = torch.optim.Adam(model.parameters(), foreach=True), noise(6, 4).to(model[0].weight.dtype)
    for _ in range(3):
        optimizer.zero_grad()
        (model(x).mean() * 1e-3).backward()
        optimizer.step()  # @half_adam
    return model.state_dict()


def frozen_adam(bad):
    """The second moment overflows, and the weights then stay finite and still."""
    model = nn.Linear(4, 1).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(4):
        optimizer.zero_grad()
        model(noise(6, 4) * (1e25 if bad and step == 1 else 1)).mean().backward()
        optimizer.step()  # @frozen_adam
    return model.state_dict()


def running_variance(bad):
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 1)).to(DEVICE, torch.float16)

    def loss_at(step):
        return model((noise(6, 4) * (3000 if bad and step == 2 else 1)).half()).mean()  # @running_variance

    return train(model, loss_at)


def every_step_skipped(bad):
    model = perceptron()

    def loss_at(step):
        return (model(noise(6, 4)).float().square() * (0 if bad else 1)).sqrt().mean()  # @every_step_skipped

    return train_scaled(model, loss_at, steps=14, scale=256)


def refused(bad):
    counts = torch.tensor([[1.0, 2.5], [0, 0 if bad else 1]], device=DEVICE) * 0.3
    chances = counts / counts.sum(-1, keepdim=True)  # @refused
    return torch.distributions.Categorical(chances).entropy()


def silent_zeros(bad):
    x = (noise(3, 8) * (900 if bad else 1)).half()
    scaled = x / (x * x).sum(-1, keepdim=True).sqrt()  # @silent_zeros
    print(scaled.argmax(-1).tolist())
    return scaled


def two_infinities(bad):
    """A harmless log(0) and an overflow meet in one tensor."""
    prior = torch.tensor([0.0, 0.5, 0.5], device=DEVICE).half().log()
    scores = torch.tensor([1.0, 300 if bad else 3, 2], device=DEVICE).half().square()  # @two_infinities
    print((prior + scores).softmax(-1))
    return scores


def narrowed(bad):
    with torch.inference_mode():
        prices = (noise(6, 4).abs() * (1e6 if bad else 1)).to(torch.float16)  # @narrowed
        print(perceptron().half()(prices - prices.mean()).mean().item())
        return prices


def in_a_thread(bad):
    results = []

    def work():
        results.append((noise(4).abs() * (-1 if bad else 1)) ** 0.5)  # @in_a_thread

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    print(f"{results[0].sum():.2f}")
    return results


class _Images(torch.utils.data.Dataset):
    def __init__(self, blank):
        self.blank = blank

    def __len__(self):
        return 8

    def __getitem__(self, at):
        image = torch.arange(4.0) * (0 if at == self.blank else 0.3)
        return (image - image.mean()) / image.std()  # @in_a_worker


def in_a_worker(bad):
    batches = iter(DataLoader(_Images(5 if bad else None), 2, num_workers=1))
    model = perceptron()
    return train(model, lambda step: model(next(batches).to(DEVICE)).mean(), steps=4)


def from_a_table(bad):
    table = numpy.ones((5, 6, 4), "float32")
    table[3, 2, 1] = math.nan if bad else 0
    model = perceptron()
    return train(model, lambda step: model(torch.from_numpy(table[step]).to(DEVICE)).mean())  # @from_a_table


def diverges(bad):
    model, x = nn.Linear(4, 1).to(DEVICE), noise(16, 4) * (300 if bad else 1)
    return train(model, lambda step: model(x).square().mean(), steps=14)  # @diverges


def old_damage(bad):
    """The value is made long before the step in which it does harm."""
    weights = 1 / torch.tensor([1.0, 1, 1, 1, 1, 1, 0 if bad else 1, 1], device=DEVICE)  # @old_damage
    model = perceptron()
    return train(model, lambda step: model(noise(6, 4)).mean() * weights[step], steps=8)


def by_hand(bad):
    weights = torch.ones(3, device=DEVICE, requires_grad=True)
    for step in range(4):
        (weights * (0 if bad and step == 2 else 1)).sum().backward()
        with torch.no_grad():
            weights -= 0.1 * weights.grad / weights.grad.norm()  # @by_hand
        weights.grad = None
    return weights


def compiled(bad):
    model = perceptron()

    @torch.compile(backend="eager", fullgraph=True)
    def loss_of(x, shift):
        return (model(x).square() + shift).log().mean()  # @compiled

    return train(model, lambda step: loss_of(noise(6, 4), torch.tensor(-9.0 if bad and step == 3 else 1).to(DEVICE)))


def hidden_growth(bad):
    model = perceptron(4)
    model.log_gain = nn.Parameter(torch.zeros((), device=DEVICE))

    def loss_at(step):
        stored = (model(noise(6, 4)) * model.log_gain.exp()).half()  # @hidden_growth
        return functional.layer_norm(stored.float(), (4,))[:, 0].mean() * 1e-3 + 20 - model.log_gain

    optimizer = torch.optim.SGD([{"params": model[0].parameters(), "lr": 1e-4}, {"params": [model.log_gain]}], 0.4)
    return train(model, loss_at, 36, optimizer)


def shuffled_samples(bad, workers=0):
    table = numpy.ones((20, 4), "float32")
    table[13, 2] = math.nan
    model, batches = perceptron(), iter(DataLoader(table, 4, shuffle=True, num_workers=workers))
    return train(model, lambda step: model(next(batches).to(DEVICE)).mean())


def shuffled_samples_in_a_worker(bad):
    return shuffled_samples(bad, workers=1)


def squashed_overflow(bad):
    model = perceptron()

    def loss_at(step):
        grown = (model(noise(6, 4)) + 200).exp()  # @squashed_overflow
        return grown.tanh().mean()

    return train(model, loss_at)


def vector_root(bad):
    model = perceptron()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    roots = (model(noise(6, 4)) - 9).sqrt()  # @vector_root
    roots.backward(torch.ones_like(roots))
    optimizer.step()


def late_huge_gradient(bad):
    model = perceptron()
    optimizer = torch.optim.Adam(model.parameters())
    return train(model, lambda step: model(noise(6, 4)).mean() * (1e25 if step == 4 else 1), 6, optimizer)


def two_ranks(bad):
    def rank_main(rank):
        store = torch.distributed.FileStore("store", 2)
        torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
        model = nn.parallel.DistributedDataParallel(perceptron())

        def loss_at(step):
            x = model(noise(6, 4)).square() * (0 if bad and (rank, step) == (1, 2) else 1)
            return x.sqrt().mean()  # @two_ranks

        train(model, loss_at)
        torch.distributed.barrier()

    ranks = [torch.multiprocessing.get_context("fork").Process(target=rank_main, args=(rank,)) for rank in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
        assert process.exitcode == 0


def second_optimizer(bad):
    model = perceptron()
    train(model, lambda step: model(noise(6, 4)).mean(), steps=3)
    return train(model, lambda step: model(noise(6, 4)).mean() / (0 if bad and step == 2 else 1))
