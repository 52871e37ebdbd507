"""Group failures by cause, kernel and line, so that two bugs are not counted as one."""

import re
from difflib import SequenceMatcher

from firstfault.experiments.trial import Failure, How
from firstfault.model.cause import Cause

# What differs between two reports of one bug: anything with a digit in it, lists of such values, and paths.
_PARTICULARS = re.compile(r"(?:(?:[\w.+-]*(?:\d|/)[\w./+-]*|[-+]?\b(?:nan|inf)\b)[\s,]*)+", re.IGNORECASE)
_ALIKE = 0.75  # of two messages' words


class FailureClasses:
    def __init__(self) -> None:
        self.examples: list[Failure] = []  # the first of each kind

    def sort(self, failure: Failure) -> None:
        """Classify the failure, and set its `kind`."""
        alike = (kind for kind, example in enumerate(self.examples) if _alike(example, failure))
        failure.kind = next(alike, len(self.examples))
        if failure.kind == len(self.examples):
            self.examples.append(failure)


def _alike(one: Failure, other: Failure) -> bool:
    (marks, words), (other_marks, other_words) = _signature(one), _signature(other)
    return marks == other_marks and (
        words == other_words or SequenceMatcher(None, words, other_words).ratio() >= _ALIKE
    )


def _signature(failure: Failure) -> tuple[tuple[object, ...], list[str]]:
    """What must be equal, and the words that must be much alike."""
    if failure.how in (How.WRONG, How.TIME_OUT):
        return (failure.how,), []
    fault = failure.verdict.fault if failure.verdict else None
    if failure.raised_at:
        return (failure.raised_at, fault.cause if fault else None), []
    if fault and fault.cause not in (Cause.HOST_EXCEPTION, Cause.WRONG_RESULT):
        return (fault.cause, fault.code, fault.kernel, str(fault.source)), []
    message = fault.summary if fault else failure.message
    return (failure.status, str(fault.source) if fault else None), _PARTICULARS.sub("# ", message).split()
