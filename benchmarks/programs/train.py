"""Trains a 12-layer, 768-wide language model on random tokens and prints its median step.

Usage: train.py [STEPS [compiled]]
"""

import statistics
import sys
import time
from itertools import pairwise

import torch
from torch import nn

WIDTH, LAYERS, WORDS, BATCH, LENGTH = 768, 12, 50304, 8, 1024
WARM_UP = 3


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        layer = nn.TransformerEncoderLayer(WIDTH, 12, 4 * WIDTH, 0, "gelu", batch_first=True, norm_first=True)
        self.body = nn.TransformerEncoder(layer, LAYERS, nn.LayerNorm(WIDTH), enable_nested_tensor=False)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(LENGTH))

    def forward(self, tokens):
        return self.head(self.body(self.embed(tokens), self.mask, is_causal=True))


def main():
    torch.manual_seed(1)
    with torch.device("cuda"):
        model, text = LanguageModel(), torch.randint(WORDS, (BATCH, LENGTH + 1))
    if "compiled" in sys.argv:
        model.compile()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    stamps = []
    for _ in range(int(sys.argv[1]) if sys.argv[1:] else 40):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(text[:, :-1]).view(-1, WORDS), text[:, 1:].reshape(-1))
        loss.backward()
        optimizer.step()
        stamps.append((loss.item(), time.perf_counter()))
    steps = [after[1] - before[1] for before, after in pairwise(stamps)][WARM_UP - 1 :]
    free, total = torch.cuda.mem_get_info()
    print(f"loss {stamps[-1][0]:.3f}  median step {statistics.median(steps) * 1e3:.2f} ms  device {total - free} bytes")


if __name__ == "__main__":
    main()
