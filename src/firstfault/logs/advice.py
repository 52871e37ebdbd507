"""Chooses an error's next steps from the remedies in the signature files, by what its log shows."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from firstfault.logs.catalogue import groups, regex
from firstfault.logs.job import Hit, Job, Log
from firstfault.logs.lines import Line, without_colours
from firstfault.logs.signature import Advice, Remedy
from firstfault.logs.to_event import filled, steps_of
from firstfault.model.fault import Step

_LINES_OF_A_MESSAGE = 8
_LINES_BEFORE = 40
_OTHER_LOGS = 3  # a job's standard output may name the program whose standard error holds the fault


class Adviser:
    def __init__(self, job: Job, remedies: Sequence[Remedy]) -> None:
        self._job, self._remedies = job, remedies
        self._ends = cache(lambda index: _ends_of(job.logs[index]))

    def steps(self, hit: Hit, own: list[Step]) -> list[Step]:
        """Return the steps for a line. `own` are those that it has so far, which the first full remedy replaces."""
        names = {"*", hit.signature.id, *hit.signature.tags}
        if event := hit.event:
            names |= {event.fault.cause, *event.tags, *event.rule_kinds}
        others = [self._ends(index) for index in range(min(len(self._job.logs), _OTHER_LOGS))]
        scene = _Scene(hit, others)
        added: list[Step] = []
        replacement = None
        for remedy in self._remedies:
            if remedy.kinds.isdisjoint(names) or (replacement and not remedy.also):
                continue
            if (fields := scene.fields_if_it_meets(remedy)) is not None:
                if remedy.also:
                    added += scene.undone(remedy.advice, fields)
                else:
                    replacement = scene.undone(remedy.advice, fields)
        done = {step.text for step in steps_of(hit.advice) if scene.shows(step.unless)}
        return (replacement or [step for step in own if step.text not in done]) + added


class _Scene:
    """The text that a remedy's conditions are sought in."""

    def __init__(self, hit: Hit, other_logs: list[str]) -> None:
        self._hit, self._other_logs = hit, other_logs

    @cached_property
    def says(self) -> str:
        line = self._hit.line
        following = (each for each in self._hit.after(_LINES_OF_A_MESSAGE) if each.same_writer(line))
        quoted = self._hit.event and self._hit.event.fault.log and self._hit.event.fault.log.text
        # An unusual exception's hit is its traceback's first line.
        own = [quoted] if quoted and quoted != self._hit.location.text else []
        return "\n".join([*own, line.message, *(each.message for each in following)])

    @cached_property
    def before(self) -> str:
        """Nearest first, so that a pattern finds the last thing that the program did."""
        return _joined(self._hit.before(_LINES_BEFORE))

    @cached_property
    def log(self) -> str:
        log = self._hit.log
        near = [self.says, self.before] if log.size > len(log.head) else []
        return "\n".join(dict.fromkeys([*near, _ends_of(log), *self._other_logs]))

    def shows(self, pattern: str | None) -> bool:
        return pattern is not None and regex(pattern).search(self.log) is not None

    def fields_if_it_meets(self, remedy: Remedy) -> dict[str, str] | None:
        fields = dict(self._hit.fields)
        for scope in ("says", "before", "log"):
            if pattern := getattr(remedy, scope):
                if not (found := regex(pattern).search(getattr(self, scope))):
                    return None
                fields |= {name: " ".join(value.split()) for name, value in groups(found).items()}
        return None if self.shows(remedy.unless) else fields

    def undone(self, advice: Advice, fields: dict[str, str]) -> list[Step]:
        steps = (step for step in steps_of(advice) if not self.shows(step.unless))
        return [Step(filled(step.text, fields), action=step.action) for step in steps]


def _joined(lines: Iterable[Line]) -> str:
    return "\n".join(line.text for line in lines)


def _ends_of(log: Log) -> str:
    tail = log.tail.before if log.tail and log.size > len(log.head) else b""
    return without_colours(b"\n".join((log.head, tail)).decode(errors="replace"))
