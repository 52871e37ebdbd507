"""The search for a launch with equal inputs and another output, on simulated programs with the real digest."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict

from firstfault.recorded.launches.digests import digest_of
from firstfault.recorded.launches.overlaps import unfinished_input
from firstfault.recorded.launches.pairs import Tolerance
from firstfault.recorded.launches.search import between, within
from firstfault.runfolder.launch_trace import LaunchTrace, TracedBuffer, TracedLaunch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only `run` makes digests")
WORDS = 64


def overwrites(message, out):
    out[:] = message * 3


def writes_a_head(message, out):
    length = 8 + int(message[0]) % 32
    out[:length] = message[:length] * 3


def accumulates(message, out):
    out += message


def keeps_the_largest(message, out):
    np.maximum(out, message, out=out)


def raises_a_flag(message, out):
    out[int(message[0]) % 4] = 1


def appends_in_any_order(message, out):
    out[:] = np.random.default_rng().permutation(message)


def simulate(kernel, seeds, wrong=None, garbage=0):
    out, launches = np.random.default_rng(1000 + garbage).integers(1 << 32, size=WORDS, dtype=np.uint32), []
    for number, seed in enumerate(seeds, 1):
        message, before = np.random.default_rng(seed).integers(1 << 32, size=WORDS, dtype=np.uint32), out.copy()
        kernel(message, out)
        out[3] += number == wrong
        memory = tuple(
            TracedBuffer(
                **asdict(digest), size=4 * WORDS, argument=at, name=None, is_writable=at, is_contested=0, rival=0
            )
            for at, digest in enumerate([digest_of(message, None), digest_of(before, out)])
        )
        alike = dict.fromkeys(
            ("time", "api", "device", "stream", "kernel", "code", "scalars", "flags", "first_buffer"), 0
        )
        launches.append(TracedLaunch(number=number, grid=(1, 1, 1), block=(1, 1, 1), buffers=2, memory=memory, **alike))
    return LaunchTrace(None, launches)


KERNELS = [overwrites, writes_a_head, accumulates, keeps_the_largest, raises_a_flag, appends_in_any_order]
SEEDS = st.lists(st.integers(0, 5), min_size=2, max_size=60)


@settings(max_examples=150)
@given(st.sampled_from(KERNELS), SEEDS)
def test_a_deterministic_kernel_is_never_blamed_for_what_its_output_held(kernel, seeds):
    trace = simulate(kernel, seeds)
    assert not within(trace, Tolerance()).wrong
    assert not between(simulate(kernel, seeds, garbage=1), trace, Tolerance()).wrong


@settings(max_examples=40)
@given(st.sampled_from(KERNELS[:-1]), SEEDS, st.data())
def test_between_two_runs_the_wrong_launch_comes_first(kernel, seeds, data):
    wrong = data.draw(st.integers(1, len(seeds)))
    search = between(simulate(kernel, seeds), simulate(kernel, seeds, wrong), Tolerance())
    assert search.wrong[0].other.number == wrong


@settings(max_examples=20)
@given(st.integers(1, 100), st.randoms(use_true_random=True))
def test_within_one_run_the_odd_launch_is_blamed_wherever_it_comes(wrong, random):
    seeds = random.sample([*range(5)] * 20, 100)
    assert [pair.other.number for pair in within(simulate(overwrites, seeds, wrong), Tolerance()).wrong] == [wrong]


@pytest.mark.parametrize("waited", [False, True])
def test_an_input_is_unfinished_only_if_it_lacks_what_its_writer_left(waited):
    trace = simulate(overwrites, [0, 1])
    writer, reader = trace.launches
    reader.memory[0].rival, reader.memory[0].before = 1, writer.memory[1].after if waited else writer.memory[1].before
    assert unfinished_input(trace, reader) == (None if waited else (reader.memory[0], writer))
