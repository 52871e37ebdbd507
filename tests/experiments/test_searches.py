"""The searches against pretended programs, with fixed seeds. benchmarks/searches.py runs many more."""

import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firstfault.experiments.findings import conclude
from firstfault.experiments.inference.rates import Tally, trials_to_see
from firstfault.experiments.searches import threshold
from simulated import culprits, failing, first_bad, flaky, only_when, polluted, simulate, suite

TESTS = suite(60)
GRID = ["device=a,b,c", "driver=old,new"]
few = settings(max_examples=8)
seeds = st.integers(0, 10**6)


def chance_of(counts, trials, rate):
    return sum(math.comb(trials, count) * rate**count * (1 - rate) ** (trials - count) for count in counts)


@given(st.integers(1, 200), st.integers(1, 200))
def test_each_end_of_the_interval_leaves_exactly_its_share(failures, passes):
    trials = failures + passes
    low, high = Tally(failures, trials).interval()
    assert chance_of(range(failures, trials + 1), trials, low) == pytest.approx(0.025)
    assert chance_of(range(failures + 1), trials, high) == pytest.approx(0.025)


def test_the_trials_needed_to_see_a_fault_once():
    assert [trials_to_see(rate) for rate in (0.5, 0.1, 0.01)] == [5, 29, 299]


@few
@given(seeds, st.integers(2, 10**6), st.sampled_from([1, 0.4]), st.sampled_from([1, 4]))
def test_any_threshold_is_found(seed, edge, rate, width):
    strategy = simulate(failing(lambda n: rate * (int(n) >= edge)), seed, vary=["n=1..1000000"], width=width)
    assert first_bad(strategy) == edge


@few
@given(seeds, st.sets(st.sampled_from(TESTS[:-1]), min_size=1, max_size=2), st.sampled_from([1, 0.5]), st.booleans())
def test_any_polluters_are_found(seed, guilty, rate, repeatable):
    strategy = simulate(polluted(TESTS, guilty.issubset, rate, repeatable=repeatable), seed, tests=TESTS)
    assert set(culprits(strategy)) == guilty


def test_of_two_polluters_that_each_suffice_one_is_named():
    strategy = simulate(polluted(TESTS, lambda ran: ran & {"test_7", "test_40"}, 1), 1, tests=TESTS)
    assert culprits(strategy) in (["test_7"], ["test_40"])


def test_a_rare_background_does_not_hide_the_setting():
    program = failing(lambda device, driver: 0.6 if (device, driver) == ("b", "old") else 0.02)
    assert only_when(simulate(program, 1, vary=GRID)) == {"device": ["b"], "driver": ["old"]}


@few
@given(seeds)
def test_plain_flakiness_has_no_trigger(seed):
    anywhere = failing(lambda **_: 0.3)
    assert first_bad(simulate(anywhere, seed, vary=["n=1..1000000"])) is None
    assert only_when(simulate(anywhere, seed, vary=GRID)) == {}
    assert not culprits(simulate(flaky(TESTS, 0.3), seed, tests=TESTS))


def test_the_bug_that_begins_first_is_not_mixed_with_a_later_one():
    def program(plan, rng):
        n = int(plan.values["n"])
        return (
            failing(lambda n: 1, kind=0)(plan, rng) if n > 50_000 else failing(lambda **_: n > 1024, kind=1)(plan, rng)
        )

    crossings = simulate(program, 1, vary=["n=1..1000000"]).threshold.crossings()
    assert crossings[0].kind == 1
    assert [sorted(crossing.edge) for crossing in crossings] == [[1024, 1025], [50_000, 50_001]]


def test_every_round_of_a_matrix_tries_each_setting_once():
    trials = simulate(failing(lambda **_: 0), 1, vary=GRID, trials=4).trials
    rounds = [[str(trial.plan.values) for trial in trials[start : start + 6]] for start in range(0, 24, 6)]
    assert [len(set(settings)) for settings in rounds] == [6] * 4
    assert len(set(map(tuple, rounds))) > 1


@few
@given(seeds, st.sampled_from([2, 32, 256, 4096]), st.sampled_from([1, 1001, 8193]))
def test_multiples_that_pass_are_named_and_are_no_edge(seed, size, edge):
    strategy = simulate(failing(lambda n: int(n) % size > 0 and int(n) >= edge), seed, vary=["n=1..1048576"])
    assert strategy.threshold.spared(0) == size
    assert [tuple(crossing.edge) for crossing in strategy.threshold.crossings()] == [(edge - 1, edge)] * (edge > 1)


@few
@given(seeds, st.sampled_from([1, 0.4]))
def test_a_plain_edge_at_a_multiple_spares_none(seed, rate):
    strategy = simulate(failing(lambda n: rate * (int(n) > 4096)), seed, vary=["n=1..8000"])
    assert (first_bad(strategy), strategy.threshold.spared(0)) == (4097, None)


@few
@given(seeds, st.sampled_from([lambda n: n % 2 == 0, lambda n: n % 64 == 0, lambda n: n % 3, lambda n: n % 10]))
def test_scattered_values_are_no_threshold(seed, fails):
    assert first_bad(simulate(failing(lambda n: bool(fails(int(n)))), seed, vary=["n=1..1000000"])) is None


def test_a_cold_start_is_no_threshold(tmp_path, monkeypatch):
    monkeypatch.setattr(threshold, "_MOST_TRIALS", 200)
    runs = itertools.count()
    verdict = conclude(simulate(failing(lambda n: next(runs) < 3), 0, vary=["n=1..1000000"]), tmp_path, {})
    assert verdict.trigger.threshold is None and verdict.evidence[-1].label == "drift"
