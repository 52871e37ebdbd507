"""Trains a small transformer for ten steps on the CPU. Usage: small_model.py fused|by-hand"""

import sys

import torch
import torch.nn.functional as F
from torch import nn


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project, self.out = nn.LayerNorm(16), nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, x):
        q, k, v = self.project(self.norm(x)).chunk(3, -1)
        fused = sys.argv[1] == "fused"
        return x + self.out(F.scaled_dot_product_attention(q, k, v) if fused else (q @ k.mT / 4).softmax(-1) @ v).tanh()


torch.manual_seed(0)
model = nn.Sequential(*(Layer() for _ in range(12)))
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(10):
    optimizer.zero_grad()
    model(torch.randn(4, 1, 8, 16)).square().mean().backward()
    optimizer.step()
