"""Indices that are out of range, on the CPU."""

import torch
import torch.nn.functional as F
from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions, self.head = nn.Embedding(100, 8), nn.Embedding(16, 8), nn.Linear(8, 5)

    def forward(self, ids):
        words = self.words(ids)  # @padding_id
        return self.head(words + self.positions(torch.arange(ids.shape[1]))).mean(1)  # @long_sequence


def train(batch_of, **options):
    model = Tagger()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(4):
        batch = {"ids": torch.randint(100, (32, 16)), "labels": torch.arange(32) % 5}
        batch_of(step, batch)
        F.cross_entropy(model(batch["ids"]), batch["labels"], **options).backward()  # @from_one @negative_label
        optimizer.step()


def padding_id(bad):
    train(lambda step, batch: step == 2 and batch["ids"][3, 11:].fill_(100 if bad else 0))


def long_sequence(bad):
    train(lambda step, batch: step == 1 and batch.update(ids=torch.randint(100, (32, 20 if bad else 16))))


def from_one(bad):
    train(lambda step, batch: batch["labels"].add_(bad))


def negative_label(bad):
    train(lambda step, batch: batch["labels"][7:9].fill_(-1), ignore_index=-100 if bad else -1)


def subscript(bad):
    table, rows = torch.zeros(3, 40), torch.tensor([-40, 2, 40 if bad else 39])
    return table[:, rows]  # @subscript


def gathered(bad):
    scores, labels = torch.zeros(2, 9), torch.tensor([[3], [-100 if bad else 0]])
    return scores.gather(1, labels)  # @gathered


def selected(bad):
    nodes, edges = torch.zeros(7, 2), torch.tensor([0, 9 if bad else 6])
    return torch.index_select(nodes, 0, edges)  # @selected


def other_error(bad):
    ids = torch.tensor([1, 200])
    return [1, 2][int(ids[1]) if bad else 0]
