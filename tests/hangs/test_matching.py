"""Matching and stragglers, on calls that are made up here."""

from hypothesis import given
from hypothesis import strategies as st

from firstfault.collectives.calls import Call, Group, Member, Rank
from firstfault.collectives.matching import first_mismatch, last_crossing, pending_calls
from firstfault.collectives.stragglers import straggler


def group_of(sequences, times=None, kept=1000, **fields):
    group = Group(name=None, backend="nccl", size=len(sequences))
    for rank, names in enumerate(sequences):
        calls = [
            Call(operation=name, number=at + 1, signature=name, history=tuple(names[:at]), **fields)
            if times is None
            else Call(operation=name, number=at + 1, time=times[rank][at], **fields)
            for at, name in enumerate(names)
        ]
        newest_first = calls[-kept:][::-1].__iter__
        group.members[rank] = Member(Rank(rank), len(calls), tuple(names), newest_first)
    return group


SEQUENCES = st.lists(st.text("aaaaab", max_size=8), min_size=2, max_size=5)


@given(SEQUENCES)
def test_the_first_mismatch_is_the_first_call_that_any_two_ranks_made_unalike(sequences):
    expected = next((at + 1 for at in range(8) if len({own[at] for own in sequences if len(own) > at}) > 1), None)
    mismatch = first_mismatch(group_of(sequences))
    assert (mismatch and mismatch.number) == expected


@given(SEQUENCES, st.integers(1, 4))
def test_a_short_ring_never_invents_a_mismatch(sequences, kept):
    assert first_mismatch(group_of(sequences)) or not first_mismatch(group_of(sequences, kept=kept))


@given(st.lists(st.integers(0, 4), min_size=2, max_size=6))
def test_the_ranks_ahead_wait_for_those_furthest_behind(counts):
    calls = list(pending_calls(group_of(["a" * count for count in counts])))
    behind = {rank for rank, count in enumerate(counts) if count == min(counts) < max(counts)}
    assert {rank.number for call in calls for rank in call.absent} == behind


def test_two_groups_queued_in_opposite_orders_cross():
    first = group_of(["a", "a"], [[1], [2]])
    assert last_crossing([first, group_of(["a", "a"], [[2], [1]])])
    assert not last_crossing([first, group_of(["a", "a"], [[3], [4]])])


def late(delays, **fields):
    """Four ranks and a step of a second. `delays` gives how late a rank is in a step."""
    times = [[step + delays(rank, step) for step in range(60)] for rank in range(4)]
    return straggler([group_of(["a" * 60] * 4, times, **fields)], clock_error=0.01)


@given(st.integers(0, 3), st.floats(0.2, 0.9))
def test_a_rank_that_is_always_late_is_named_with_its_cost(slow, delay):
    words = late(lambda rank, _: delay * (rank == slow)).text.split()
    share = next(int(word.strip("(%),")) for word in words if "%" in word)
    assert (words[1], abs(share - 100 * delay) < 3) == (str(slow), True)


def test_a_late_spell_a_little_lateness_and_a_servers_root_are_no_stragglers():
    assert not late(lambda rank, step: 0.9 * (rank == 0 and step < 20))
    assert not late(lambda rank, _: 0.05 * (rank == 0))
    assert not late(lambda rank, step: 0.3 * (rank == step % 4))
    assert not late(lambda rank, _: 0.5 * (rank == 0), peer=0)
