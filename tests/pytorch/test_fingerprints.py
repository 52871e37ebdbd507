"""The kernel that summarises a tensor. FIRSTFAULT_TEST_DEVICE=cuda tests the GPU's, against the host's."""

import contextlib
import math
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firstfault._native import library

torch = pytest.importorskip("torch")
DEVICE = os.environ.get("FIRSTFAULT_TEST_DEVICE", "cpu")
TYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.int32, torch.int8, torch.bool]


@pytest.fixture(scope="module")
def summarise():
    from firstfault.platforms.pytorch.inside.observe.fingerprints import Fingerprints, unpack

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FIRSTFAULT_FINGERPRINT_LIBRARY", str(library("libfirstfault_fingerprint.so")))
        queue = Fingerprints()

    def summarise(*tensors, together=False):
        with queue.together() if together else contextlib.nullcontext():
            for tensor in tensors:
                queue.submit(tensor)
        return unpack(queue.collect(60))

    return summarise


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([1, 2, 5, 16, 48]), max_size=3), st.sampled_from(TYPES), st.data())
def test_a_view_has_the_summary_of_its_values(summarise, shape, dtype, data):
    view = (noise(*shape) * 20).to(dtype).permute(data.draw(st.permutations(range(len(shape)))))
    view = view[
        tuple(slice(data.draw(st.integers(0, size > 1)), None, data.draw(st.integers(1, 2))) for size in view.shape)
    ]
    view = view.expand(data.draw(st.integers(1, 2)), *view.shape)
    strided, plain = summarise(view, view.cpu().contiguous())
    assert (strided.hash, strided.peak, strided.elements) == (
        plain.hash,
        view.double().abs().max().float(),
        view.numel(),
    )
    assert strided.sketch == pytest.approx(plain.sketch, abs=0.1)
    assert strided.squares == pytest.approx(view.double().square().sum().item(), rel=1e-5)


def test_the_hash_sees_what_sums_miss(summarise):
    x = noise(64, 64)
    changed = x.clone()
    changed[63, 63] = torch.nextafter(x[63, 63], x[0, 0])
    variants = [x, x.T, -x, x.flip(0), x.roll(1), changed, x.double() + 1e-12, torch.ones(8), torch.zeros(8)]
    assert len({summary.hash for summary in summarise(*variants)}) == len(variants)


def test_a_lossless_cast_keeps_the_hash(summarise):
    for narrow in (noise(1000).bfloat16(), (noise(1000) * 1e-4).half()):
        assert len({summary.hash for summary in summarise(narrow, narrow.float(), narrow.double())}) == 1


@pytest.mark.parametrize("change", ["rounding", "one element", "one column", "two rows"])
def test_sketches_estimate_the_distance(summarise, change):
    x = noise(3000, 768)
    y = x.bfloat16().float() if change == "rounding" else x.clone()
    y[17, 5] += change == "one element"
    y[:, 9] += change == "one column"
    y[[3, 4]] = y[[4, 3] if change == "two rows" else [3, 4]]
    one, other, on_host = summarise(x, y, y.cpu())
    assert 0.5 < math.dist(one.sketch, other.sketch) / (x - y).norm() < 1.6
    assert other.hash == on_host.hash
    assert math.dist(other.sketch, on_host.sketch) < 1e-6 * y.norm()


def test_masks_and_nan_are_counted_and_kept_out_of_the_sums(summarise):
    masked, poisoned = summarise(
        *(torch.tensor([3.0, 4.0, odd, -1e38], device=DEVICE) for odd in (-math.inf, math.nan))
    )
    assert (masked.left_out, masked.squares, masked.peak) == (2, 25, math.inf)
    assert math.isnan(poisoned.peak)


def test_tensors_that_are_read_together_get_the_same_summaries(summarise):
    sizes = [1, 17, 40_000, 3_000_001, *range(100, 300)]
    tensors = [(noise(size + 1) * 9).to(TYPES[at % len(TYPES)])[at % 2 :] for at, size in enumerate(sizes)]
    tensors.insert(5, noise(30, 20).T)
    for alone, batched in zip(summarise(*tensors), summarise(*tensors, together=True), strict=True):
        assert (alone.hash, alone.peak, alone.elements) == (batched.hash, batched.peak, batched.elements)
        assert alone.squares == pytest.approx(batched.squares, rel=1e-5)


def test_freed_memory_is_not_read(summarise):
    shard = noise(100)
    view = shard[10:]
    shard.untyped_storage().resize_(0)
    assert summarise(view, noise(0)) == []


def test_more_tensors_than_slots_come_back_in_order(summarise):
    numbers = torch.arange(20_000.0, device=DEVICE)
    assert [summary.sum for summary in summarise(*numbers)] == numbers.tolist()
