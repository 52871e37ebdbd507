"""Who holds the memory, and what kind of out-of-memory error that makes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstfault.model.memory import MemoryAtStep
from firstfault.recorded.memory.kinds import Usage, growth_per_step, kind_of, rising_requests
from pytorch.test_bad_indices import found_by

SAVED_BY_A_PASS = 4 * 128 * (16 + 512 + 512 + 16)


def holders(server, program, bad=True):
    return {holder["path"]: holder for holder in found_by(server, program, bad)}


def test_a_list_of_losses_is_charged_with_their_graphs(server):
    found = holders(server, "kept_losses")
    kept = found["trainer.log['losses'][...]"]
    assert (kept["in_graph"], kept["items"], kept["passes"]) == (12 * SAVED_BY_A_PASS, 12, 12)
    weights = found["trainer.model"]["bytes"]
    assert weights == found["the gradients of trainer.model"]["bytes"] == 4 * (2 * 16 * 512 + 512 + 16)
    assert found["trainer.optimizer.state"]["bytes"] >= 2 * weights
    assert not any("losses" in str(path) for path in holders(server, "kept_losses", bad=False))


def test_a_running_total_is_charged_with_every_pass(server):
    assert holders(server, "summed_losses")["total"]["passes"] == 12
    assert holders(server, "summed_losses", bad=False)["total"]["bytes"] == 4


def test_the_hidden_states_of_one_pass_are_not_many_passes(server):
    assert [holders(server, "hidden_states", bad)["states[...]"]["passes"] for bad in (True, False)] == [12, 1]


def test_what_each_layer_keeps_is_one_holder(server):
    assert holders(server, "kept_by_layers")["trainer.model.*.inputs[...]"]["bytes"] == 30 * 1024
    assert list(holders(server, "kept_by_layers", bad=False)) == ["trainer.model"]


def test_requests_that_keep_rising_are_told_from_one_large_one():
    assert rising_requests([100, 400, 2, 450, 500, 20, 550], 600) == 4
    assert rising_requests([500, 500, 500, 500, 500], 600) == rising_requests([10, 20, 40, 80], 600) == 0


@pytest.mark.parametrize(
    ("numbers", "kind"),
    [
        ({"requested": 300, "allocated": 1}, "one-request"),
        ({"requested": 50, "allocated": 40}, "one-request"),
        ({"requested": 20, "allocated": 1, "unused": 69}, "fragmentation"),
        ({"requested": 1, "allocated": 77, "unused": 2}, "too-big"),
        ({"requested": 1, "allocated": 77, "unused": 2, "grows": True}, "growth"),
        ({"requested": 2, "allocated": 9, "elsewhere": 70}, "other-process"),
        ({"requested": 2, "allocated": 50, "elsewhere": 29, "grows": True}, "growth"),
    ],
)
def test_the_kind_follows_from_the_numbers(numbers, kind):
    assert kind_of(Usage(capacity=80, **numbers)) == kind


@given(st.integers(5, 300), st.integers(1, 10**6), st.integers(1, 64))
def test_a_steady_leak_has_its_rate_and_a_level_run_has_none(count, rate, stride):
    leaking = [MemoryAtStep(at * stride, at * stride * rate, 0) for at in range(count)]
    assert growth_per_step(leaking, leaking[-1].allocated) == pytest.approx(rate)
    level = [MemoryAtStep(at * stride, rate * (3 if at else 1), 0) for at in range(count)]
    assert growth_per_step(level, 3 * rate) == 0
