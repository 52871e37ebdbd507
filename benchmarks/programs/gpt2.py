"""Runs a pretrained GPT-2 on one batch, generates from it, and trains it for two steps.

Usage: gpt2.py MODEL ATTENTION [bfloat16] [off]. With `off`, one layer's weights are 1% too large.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

name, attention, *options = sys.argv[1:]
device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(name)
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(name, attn_implementation=attention).to(device)
if "off" in options:
    model.transformer.h[3].mlp.c_fc.weight.data *= 1.01
texts = ["The kernel read one element past the end of its buffer, and", "Two runs of the same program should agree"]
batch = tokenizer(texts, return_tensors="pt", padding=True).to(device)
labels = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
precision = torch.autocast(device, torch.bfloat16, enabled="bfloat16" in options)

with precision:
    print(tokenizer.decode(model.generate(batch.input_ids[:1], max_new_tokens=8, do_sample=False)[0]))
optimizer = torch.optim.SGD(model.parameters(), 1e-4)
for _ in range(2):
    with precision:
        loss = model(**batch, labels=labels).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(loss.item())
