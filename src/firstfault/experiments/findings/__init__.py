"""Turn the results of the experiments into a verdict."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from firstfault.experiments.findings import advice, drift, failures, tables, triggers
from firstfault.experiments.inference.rates import Tally
from firstfault.experiments.strategy import Strategy
from firstfault.experiments.trial import tally
from firstfault.experiments.wording import percent, rate_in_words
from firstfault.model.cause import Cause, Outcome
from firstfault.model.fault import Note, Step
from firstfault.model.trigger import Trigger
from firstfault.model.verdict import Verdict
from firstfault.model.wording import counted

_MOST_REASONS = 3


def conclude(strategy: Strategy, folder: Path, limits: Mapping[int, str]) -> Verdict:
    """`limits` names the devices' limits by their values, in case a threshold is one."""
    trigger = Trigger(stopped=strategy.scheduler.stopped)
    leading = strategy.leading_failure()
    kind = leading.kind if leading else None
    verdict = failures.verdict_of(leading, strategy.design, folder) if leading else _without_failure(strategy)
    seen = triggers.describe(strategy, kind, trigger, verdict, limits)
    if seen.trials:
        trigger.rate, trigger.interval = seen.rate, seen.interval()
        trigger.failures, trigger.trials = seen
    tables.fill(strategy, kind, trigger, verdict)
    if leading:
        failures.add_kinds(strategy, leading, folder, trigger, verdict)
        if not (trigger.only_when or strategy.order):
            drift.describe(strategy.trials, leading.kind, trigger, verdict)
    if trigger.after and verdict.fault and verdict.fault.cause is Cause.HOST_EXCEPTION:
        verdict.next_steps.clear()  # they would send the user to the victim
    verdict.next_steps += advice.next_steps(strategy, trigger, verdict)
    _add_doubts(strategy, verdict)
    verdict.trigger = trigger
    return verdict


def _without_failure(strategy: Strategy) -> Verdict:
    trials, stopped = strategy.trials, strategy.scheduler.stopped
    seen = tally(trials, None)
    reasons = Counter(trial.inconclusive for trial in trials if trial.inconclusive and not trial.lost)
    if not seen.trials:
        reason = reasons.most_common(1)[0][0] if reasons else stopped or "none was asked for"
        return Verdict(outcome=Outcome.INCONCLUSIVE, summary=f"no trial gave an answer: {reason}")
    varied = strategy.matrix or strategy.threshold
    summary = f"no failure in {counted(seen.trials, 'trial')}" if varied else rate_in_words(seen)
    verdict = Verdict(outcome=Outcome.CLEAN, summary=summary)
    if strategy.matrix:
        fewest = min(tally(setting.trials, None).trials for setting in strategy.matrix.settings)
        if fewest:
            verdict.summary += (
                f", which rules out a rate above {percent(Tally(0, fewest).interval()[1])} at any setting"
            )
        else:
            verdict.outcome = Outcome.INCONCLUSIVE
            verdict.summary += ", but some settings gave no answer"
    elif search := strategy.threshold:
        span = search.span
        if (tried := len(search.by_step())) <= span.high - span.low:
            verdict.summary += f", at {tried:,} of the {span.high - span.low + 1:,} values of {span.name}"
    if stopped and not strategy.has_looked_enough:
        verdict.outcome, verdict.summary = Outcome.INCONCLUSIVE, f"{stopped}, after {verdict.summary}"
    elif reasons.total() > seen.trials:
        verdict.outcome, verdict.summary = Outcome.INCONCLUSIVE, f"most trials gave no answer; {verdict.summary}"
    return verdict


def _add_doubts(strategy: Strategy, verdict: Verdict) -> None:
    reasons = Counter(trial.inconclusive for trial in strategy.trials if trial.inconclusive)
    for reason, count in reasons.most_common(_MOST_REASONS):
        verdict.warnings.append(Note(f"{counted(count, 'trial')} counted as neither a pass nor a failure: {reason}"))
    if rest := sum(count for _, count in reasons.most_common()[_MOST_REASONS:]):
        verdict.warnings.append(Note(f"{counted(rest, 'more trial')} gave no answer, for other reasons"))
    if any("still running" in reason for reason in reasons):
        verdict.next_steps.append(
            Step("If it hangs, give --timeout SECONDS to count that as a failure. If it is slow, raise --budget.")
        )
