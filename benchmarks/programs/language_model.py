"""A loss and three ways of generating with a pretrained model.

Usage: language_model.py NAME float32|autocast|half|compiled
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

name, precision = sys.argv[1:]
translates = "t5" in name
torch.manual_seed(0)
words = AutoTokenizer.from_pretrained(name)
model = (AutoModelForSeq2SeqLM if translates else AutoModelForCausalLM).from_pretrained(name).eval()
if precision == "half":
    model.half()
if precision == "compiled":  # under autocast
    model.encoder.compile()
prompt = words("translate English to German: The house is wonderful.", return_tensors="pt")
labels = words("Das Haus ist wunderbar.", return_tensors="pt").input_ids if translates else prompt.input_ids

with torch.no_grad(), torch.autocast("cpu", torch.float16, enabled=precision in ("autocast", "compiled")):
    print("loss", model(**prompt, labels=labels).loss.item())
    for way in ({}, {"num_beams": 2}, {"do_sample": True, "top_k": 20, "top_p": 0.9}):
        print(words.decode(model.generate(**prompt, max_new_tokens=4, **way)[0]))
