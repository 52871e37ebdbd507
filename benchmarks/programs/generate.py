"""Greedy decoding with a small random Llama, which is bound by its launches. Usage: generate.py ROUNDS

Each round ends in an optimizer's empty step, by which in_turns.py times it.
"""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

sizes = {"vocab_size": 8192, "hidden_size": 512, "intermediate_size": 1024}
with torch.device("cuda"):
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=12, num_attention_heads=8)).bfloat16().eval()
    prompt, clock = torch.arange(1, 17)[None], torch.optim.SGD([torch.zeros(1)])
for _ in range(int(sys.argv[1])):
    model.generate(prompt, min_new_tokens=8, max_new_tokens=8, do_sample=False, pad_token_id=0).tolist()
    clock.step()
