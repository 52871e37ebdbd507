"""Format rates and settings for the progress line and the verdict."""

from collections.abc import Mapping, Sequence

from firstfault.experiments.inference.rates import Tally
from firstfault.model.wording import counted

_MOST_LISTED = 6


def percent(share: float) -> str:
    return f"{share * 100:.0f}%" if share >= 0.0995 else f"{share * 100:.2g}%"


def rate_in_words(tally: Tally) -> str:
    low, high = tally.interval()
    trials = counted(tally.trials, "trial")
    if not tally.failures:
        ruled_out = f", which rules out a rate above {percent(high)} (95%)" if tally.trials else ""
        return f"no failure in {trials}{ruled_out}"
    return f"{tally.failures:,} of {trials}, {percent(tally.rate)} (95% interval {percent(low)} to {percent(high)})"


def listed(words: Sequence[str], last: str = "and") -> str:
    if len(words) > _MOST_LISTED:
        words = [*words[: _MOST_LISTED - 1], f"{len(words) - _MOST_LISTED + 1:,} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def condition(only_when: Mapping[str, Sequence[str]]) -> str:
    return " and ".join(
        f"{name} is {listed([v or 'empty' for v in values], 'or')}" for name, values in only_when.items()
    )


def setting(values: Mapping[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())
