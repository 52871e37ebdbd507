"""Healthy logs of ordinary shapes: nothing fires on them, and however long they are, few lines are read in Python."""

import random

import pytest

from firstfault.logs.catalogue import Catalogue

dice = random.Random(0)
SHAPES = {
    "megatron": " iteration {n} | lm loss: {x} | loss scale: 1.0 | shard {word} | number of nan iterations: 0 |\n",
    "nccl": "n1:100:200 [0] NCCL INFO AllReduce: opCount {n:x} count 1024 comm 0x55d0 [nranks=64] {word}\n",
    "json": '{{"step": {n}, "world_size": 64, "loss": {x}, "val_auc": NaN, "run": "{word}"}}\n',
    "bar": "\r 12%|##  | {n}/90000 [01:02<12:03, 9.1it/s, loss={x}, loss scale=65536]",
    "trainer": "{{'loss': {x}, 'grad_norm': 0.8, 'learning_rate': 1e-05, 'epoch': {n}}}\n",
    "checks": "step {n} {word}: the output has nan: False, max error: {x}\n",
    "solver": "iter {n} {word} residual {x} relative error {x} failures: 0\n",
    "server": "INFO [logger.py:39] Received request {word}: prompt: 'why CUDA out of memory?', step {n}\n",
    "access": 'INFO:     10.0.0.1:{n} - "POST /v1/{word} HTTP/1.1" 200 OK\n',
    "tests": "tests/test_errors.py::test_{word}[CUDA_ERROR_ILLEGAL_ADDRESS] PASSED [{n}]\n",
}
FAULT = "\n[rank5]: RuntimeError: CUDA error: misaligned address\n"


def lines(shape, count):
    words = ("".join(dice.choices("ghijklmopqrstuvwxyz", k=8)) for _ in range(count))
    return "".join(SHAPES[shape].format(n=n, x=f"{dice.random():.4f}", word=word) for n, word in enumerate(words))


@pytest.mark.parametrize("shape", SHAPES)
def test_nothing_fires(explain, shape):
    verdict = explain(lines(shape, 300))
    assert (verdict.outcome, verdict.warnings) == ("clean", [])


@pytest.mark.parametrize("shape", SHAPES)
def test_a_fault_amid_a_flood_is_found_and_few_lines_are_read(explain, shape, monkeypatch):
    read, matches = [], Catalogue.matches
    monkeypatch.setattr(Catalogue, "matches", lambda self, line: read.append(line) or matches(self, line))
    half = lines(shape, 15_000)
    fault = explain(half + FAULT + half).fault
    assert (fault.cause, fault.log.line) == ("misaligned-address", half.count("\n") + 2)
    assert len(read) < 1500


@pytest.mark.parametrize(
    ("shape", "line", "cause"),
    [
        ("checks", "RuntimeError: the output has nan values", "non-finite"),
        ("server", "RuntimeError: CUDA out of memory", "device-out-of-memory"),
        ("tests", "cuCtxSynchronize: CUDA_ERROR_ILLEGAL_ADDRESS", "illegal-address"),
    ],
)
def test_a_real_error_of_the_pattern_that_floods_is_not_lost(explain, shape, line, cause):
    half = lines(shape, 15_000)
    fault = explain(f"{half}{line}\nAborted (core dumped)\n{half}").fault
    assert (fault.cause, fault.log.line) == (cause, 15_001)
