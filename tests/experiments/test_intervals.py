"""The exact interval of a failure rate."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import betaincinv

from firstfault.experiments.inference.rates import Tally


@pytest.mark.parametrize(
    ("failures", "trials", "interval"),
    [
        (0, 0, (0, 1)),
        (0, 100, (0, 0.029513)),  # one-sided
        (1, 1, (0.025, 1)),
        (7, 7, (0.590384, 1)),
        (1, 10, (0.002529, 0.445016)),
        (5, 10, (0.187086, 0.812914)),
    ],
)
def test_known_intervals(failures, trials, interval):
    assert Tally(failures, trials).interval() == pytest.approx(interval, abs=1e-6)


@given(st.integers(1, 5000), st.integers(1, 5000))
@example(1, 1_000_000)
@example(1_000_000, 1)
@example(500_000, 500_000)
def test_the_interval_is_scipys(failures, passes):
    expected = betaincinv(failures, passes + 1, 0.025), betaincinv(failures + 1, passes, 0.975)
    assert Tally(failures, failures + passes).interval() == pytest.approx(expected, rel=1e-7)
