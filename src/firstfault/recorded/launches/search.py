"""Pair launches that had equal inputs, within one trace or between two, and find the first whose outputs differ."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from firstfault.recorded.launches.pairs import Pair, Tolerance, always_varying, comparable, differs, inputs_of
from firstfault.runfolder.launch_trace import Flag, LaunchTrace, TracedLaunch


@dataclass
class Search:
    trace: LaunchTrace  # of two, the second
    pairs: list[Pair]  # with equal inputs, in the order of that trace
    varying: set[str]  # the kernels that hardly ever agree
    wrong: list[Pair]
    is_between: bool = False
    # Between two traces only:
    other_input: tuple[TracedLaunch, TracedLaunch] | None = None  # the first whose inputs and outputs both differ
    rounded: TracedLaunch | None = None  # the first that differs by rounding or order
    unpaired: list[TracedLaunch] = field(default_factory=list)

    def agreeing(self, pair: Pair) -> int:
        """How many launches gave this pair's usual output."""
        inputs = inputs_of(pair.usual)
        return 1 + sum(not each.differing and inputs_of(each.other) == inputs for each in self.pairs)


def within(trace: LaunchTrace, tolerance: Tolerance) -> Search:
    groups = defaultdict(list)
    for launch in _whole(trace):
        groups[inputs_of(launch), launch.code, launch.grid, launch.block].append(launch)
    pairs = comparable([pair for group in groups.values() for pair in _with_the_commonest(group)], tolerance)
    varying = always_varying(pairs)
    return Search(trace, pairs, varying, [p for p in pairs if p.differing and p.other.symbol not in varying])


def _with_the_commonest(group: list[TracedLaunch]) -> Iterator[Pair]:
    """Pair each launch with one that gave the commonest output, from the very same buffers if there is one."""
    outputs = [
        (
            ("after", *(b.after for b in launch.memory)),
            ("changes", *(b.changes for b in launch.memory if b.changed_words)),
        )
        for launch in group
    ]
    counts = Counter(output for both in outputs for output in both if len(output) > 1)
    ranked = sorted(zip(group, outputs, strict=True), key=lambda item: -max(counts[output] for output in item[1]))
    leaders: dict[Hashable, TracedLaunch] = {}
    for launch, _ in ranked:
        leader = leaders.setdefault(tuple(buffer.before for buffer in launch.memory), launch)
        if launch is not ranked[0][0]:
            yield Pair(ranked[0][0] if leader is launch else leader, launch)


def between(first: LaunchTrace, second: LaunchTrace, tolerance: Tolerance) -> Search:
    """Pair a kernel's n-th launch with its n-th; or, as threads may take other turns, with one of equal inputs."""
    of_kernel, by_inputs = defaultdict(list), {}
    for launch in reversed(_whole(first)):
        of_kernel[launch.symbol].append(launch)
        by_inputs[inputs_of(launch)] = launch
    candidates, in_turn, unpaired = [], [], []
    for launch in _whole(second):
        counterpart = of_kernel[launch.symbol].pop() if of_kernel[launch.symbol] else None
        if counterpart and inputs_of(counterpart) == inputs_of(launch):
            candidates.append(Pair(counterpart, launch))
        elif equal := by_inputs.get(inputs_of(launch)):
            candidates.append(Pair(equal, launch))
        if counterpart:
            in_turn.append((counterpart, launch))
        else:
            unpaired.append(launch)
    pairs = comparable(candidates, tolerance)
    search = Search(second, pairs, always_varying(pairs), [pair for pair in pairs if pair.differing], is_between=True)
    search.unpaired = unpaired + [launch for left in of_kernel.values() for launch in left]
    search.rounded = next((pair.other for pair in pairs if not (pair.is_identical or pair.differing)), None)
    settled = {pair.other.number for pair in pairs} | {pair.other.number for pair in candidates if pair.is_identical}
    unequal = ((one, other) for one, other in in_turn if other.number not in settled)
    search.other_input = next((both for both in unequal if _outputs_differ(*both, tolerance)), None)
    return search


def _outputs_differ(one: TracedLaunch, other: TracedLaunch, tolerance: Tolerance) -> bool:
    both = zip(one.memory, other.memory, strict=False)
    return any((a.changed_words or b.changed_words) and differs(a, b, tolerance) for a, b in both)


def _whole(trace: LaunchTrace) -> Sequence[TracedLaunch]:
    return [launch for launch in trace.launches if not launch.flags & Flag.HAS_HIDDEN_INPUTS]
