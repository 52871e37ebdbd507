"""Ordinary logic bugs are given no cause that they do not have, and the faults that a cause names still get it."""

import re

import ml_dtypes
import numpy as np
import pytest
from scipy.special import erf

from comparison.planting import to_tf32
from comparison.printed import compare_outputs
from firstfault import compare

FOREIGN = re.compile(r"TF32|float16|float8|narrow|fast math|flipped|faulty|hardware|race\b|uninitiali|never written")
SEEDS = range(12)


def said(verdict):
    return " ".join([verdict.summary, *(note.text for note in (*verdict.evidence, *verdict.next_steps))])


def cause_in(verdict):
    return next((note.text for note in verdict.evidence if note.label == "usual cause"), "")


def one_changed(array, random, change):
    actual, at = array.copy(), random.integers(array.size)
    actual.flat[at] = change(actual.flat[at])
    return array, actual


def normalised(x, epsilon=1e-5, ddof=0):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True, ddof=ddof) + epsilon)


def softmax(x, extra=0):
    return np.exp(x) / (np.exp(x).sum(-1, keepdims=True) + extra)


def gelu(x):
    return x * (1 + erf(x / 2**0.5)) / 2


FLOAT_BUGS = {
    "another epsilon": lambda x, r: (normalised(x), normalised(x, 10 ** r.uniform(-3.6, -2))),
    "n - 1 for n": lambda x, r: (x / x.std(0), x / x.std(0, ddof=1)),
    "tanh for erf": lambda x, r: (gelu(x), x * (1 + np.tanh(0.79788456 * (x + 0.044715 * x**3))) / 2),
    "a short series": lambda x, r: (np.sin(x / 3), x / 3 - (x / 3) ** 3 / 6),
    "3.14 for pi": lambda x, r: (np.sin(np.pi * x / 9), np.sin(3.14 * x / 9)),
    "one too many in a softmax": lambda x, r: (softmax(x), softmax(x, 0.2)),
    "a small bias left out": lambda x, r: (x + 3e-4 * x[0], x),
    "a small offset for each row": lambda x, r: (x + 3e-4 * x[:, :1], x),
    "the last term of a sum left out": lambda x, r: (abs(x).sum() / 9 + abs(x), abs(x).sum() / 9 + 0 * x),
    "a mean over too few": lambda x, r: (abs(x) @ abs(x).T, abs(x[:, 1:]) @ abs(x[:, 1:]).T),
    "a stray ReLU": lambda x, r: (x, np.maximum(x, 0)),
    "a stray abs": lambda x, r: (x, abs(x)),
    "a clamp": lambda x, r: (x, x.clip(-2, 2)),
    "a mask": lambda x, r: (x, x * (r.random(x.shape) < 0.9)),
    "the root of a negative": lambda x, r: (np.sqrt(abs(x)), np.sqrt(x)),
    "a division by zero": lambda x, r: one_changed(x, r, lambda value: np.inf),
    "a division by zero at an outlier": lambda x, r: (np.where(x > 3, 1000, x), np.where(x > 3, np.inf, x)),
    "truncated to whole numbers": lambda x, r: (x + 12, np.floor(x.clip(-3.9, 3.9) + 12)),
    "rounded to three decimals": lambda x, r: (x, x.round(3)),
    "a causal mask off by one": lambda x, r: (np.tril(x), np.tril(x, -1)),
    "one sign": lambda x, r: one_changed(x, r, lambda value: -value),
    "one doubled": lambda x, r: one_changed(x, r, lambda value: 2 * value),
    "one halved": lambda x, r: one_changed(x, r, lambda value: value / 2),
    "one off by one": lambda x, r: one_changed(x, r, lambda value: value + 1),
    "a count held as a float": lambda x, r: one_changed(np.round(abs(x) * 90), r, lambda value: value + 2),
    "a quarter off": lambda x, r: one_changed(np.round(x * 4) / 4, r, lambda value: value + 0.25),
    "two for zero": lambda x, r: one_changed(0 * x, r, lambda value: 2),
}


@pytest.mark.parametrize("bug", FLOAT_BUGS)
def test_a_float32_logic_bug_is_blamed_on_nothing_else(bug):
    for random in map(np.random.default_rng, SEEDS):
        with np.errstate(invalid="ignore"):
            sides = FLOAT_BUGS[bug](random.standard_normal((48, 128)), random)
        verdict = compare(*(side.astype("f4") for side in sides))
        assert verdict.outcome == "fault"
        assert verdict.comparison.how != "bit-flip"
        assert not FOREIGN.search(said(verdict))


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
@pytest.mark.parametrize("change", [1, -1, 2, 4, 32, 256, 1024])
def test_a_count_that_is_off_by_a_little_or_by_a_block_is_no_flipped_bit(dtype, change):
    for random in map(np.random.default_rng, SEEDS):
        counts = random.integers(1, 100_000, random.choice([1, 5, 3000])).astype(dtype)
        verdict = compare(*one_changed(counts, random, lambda value: value + change), exact=True)
        assert not FOREIGN.search(said(verdict))


@pytest.mark.parametrize(("expected", "actual"), [(41, 40), (128, 127), (256, 255), (65536, 65535), (300, 44), (1, -1)])
def test_one_wrong_number_has_no_cause(expected, actual):
    printed = compare_outputs(b"found %d primes" % expected, b"found %d primes" % actual)
    for verdict in (printed, compare(expected, actual), compare(float(expected), float(actual), exact=True)):
        assert (verdict.comparison.how, cause_in(verdict)) == ("other", "")


@pytest.mark.parametrize("change", [0.25, 0.5, 2, 8])
def test_a_round_number_added_to_one_value_is_not_the_hardware(change):
    for random in map(np.random.default_rng, SEEDS):
        values = random.uniform(16, 32, 500).astype("f4")
        assert not FOREIGN.search(said(compare(*one_changed(values, random, lambda value: value + change))))


def test_an_index_without_its_block_is_no_overflow():
    verdict = compare(np.arange(4096), np.arange(4096) % 256)
    assert verdict.comparison.how != "overflow"
    assert "index" in cause_in(verdict)


def test_a_wrong_mask_of_bits_is_not_the_hardware():
    words = np.random.default_rng(0).integers(0, 2**31, 5000)
    assert not cause_in(compare(words, words ^ (1 << 20)))


def test_a_threshold_is_told_from_a_bound():
    values = np.random.default_rng(0).standard_normal(5003, "f4")
    assert "threshold" in cause_in(compare(values, values.clip(None, 1)))
    assert not cause_in(compare(np.sort(values), np.where(np.arange(5003) < 4001, np.sort(values), 0)))
    assert "stops short" in cause_in(compare(values, np.where(np.arange(5003) < 4001, values, 0)))
    assert "rounded down" in cause_in(compare(values, np.where(np.arange(5003) < 4864, values, 0)))


@pytest.mark.parametrize(
    ("narrowed", "name"), [(to_tf32, "TF32"), (lambda x: x.astype(ml_dtypes.bfloat16).astype("f4"), "bfloat16")]
)
def test_narrow_inputs_are_still_recognised(narrowed, name):
    for random in map(np.random.default_rng, SEEDS):
        left, right = random.standard_normal((2, 64, 64), "f4")
        verdict = compare(left @ right, narrowed(left) @ narrowed(right))
        assert (verdict.comparison.how, cause_in(verdict)) == ("precision", "")
        assert name in verdict.next_steps[0].text
        assert name in cause_in(compare(left, narrowed(left)))
        assert compare(abs(left) @ abs(right), narrowed(abs(left)) @ narrowed(abs(right))).comparison.how == "precision"


def test_another_run_rules_causes_out():
    right = np.random.default_rng(0).standard_normal(5000, "f4")
    flipped, short = right.copy(), np.where(np.arange(5000) < 4096, right, 0)
    flipped.view("u4")[77] ^= 1 << 27
    assert "faulty" in cause_in(compare(right, flipped, right))
    assert not cause_in(compare(right, flipped, flipped))
    assert "rounded down" in cause_in(compare(right, short, short))
    assert not cause_in(compare(right, short, right))


def test_runs_that_straddle_the_tolerance_are_no_race():
    right = np.ones(100)
    assert not FOREIGN.search(said(compare(right, right + 0.0099, right + 0.0101, atol=0.01)))
