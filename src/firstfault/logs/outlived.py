"""Downgrade an error to a warning if the log shows that the job made progress or finished after it."""

import re
from bisect import bisect_right
from functools import cached_property
from itertools import islice

from firstfault.logs.job import Hit, Log
from firstfault.logs.lines import Line
from firstfault.model.cause import Cause, Certainty
from firstfault.model.event import Event, Role, Witness
from firstfault.model.fault import Note
from firstfault.model.tag import Tag

_STEPS_THAT_OUTLIVE = 3  # fewer may be a buffer's last lines, or a progress bar's last redraw
_STEPS_OF_A_RUN = 5
_CLOSING_LINES = 4  # a suspect this near the end may be why the log ends
_CLOSING_LINES_OF_AN_ERROR = 12  # if its writer called it an error
_LINES_OF_AN_EPILOGUE = 40  # what a batch script prints after its command
_LINES_TO_RECOVER = 3
_LINES_BEFORE_DEATH = 60
_LINES_BEFORE_EXIT = 12
_LONGEST_SHUTDOWN = 64 << 10  # bytes
_LINES_BETWEEN_REPEATS = 20
_LINES_OF_A_TEARDOWN = 1000
_LINES_OF_A_REQUEST = 300  # from a server's word that a request failed to the end of its traceback
_LONGEST_STACK = 150  # lines
STACK_OR_RULE = re.compile(r"^\W*$|^\s*(?:#\d+ |@ |at \S+[:(]|\[ ?\d+\] )|\[0x[0-9a-f]{6,}\]|\+ ?0x[0-9a-f]+\W*$")
_FATAL = re.compile(r"\W*(?:\[\w+\] )?(?:FATAL\b|(?i:fatal error)\b)")
_ERROR = re.compile(r"\W*(?:ERROR\b|[Ee]rror:)")
_GOES_ON = Note("the log goes on, and shows neither that this was handled nor that the job died of it", "later")
_LATER_RUN = Note("work goes on after this failure, so the log may hold a later run too", "later", Certainty.INFERRED)


class OutlivedCheck:
    def __init__(self, log: Log) -> None:
        self._log = log
        reported = {hit.position for hit in log.hits if hit.signature.role != "fact"}
        self._progress = sorted(set(log.progress) - reported)
        self._deaths = [hit for hit in log.hits if _shows_death(hit)]
        self._death_positions = [hit.position for hit in self._deaths]
        self._exits = [hit for hit in log.hits if Tag.EXIT in hit.signature.tags]
        self._exit_positions = [hit.position for hit in self._exits]
        self._finish_hits = [hit for hit in log.hits if hit.signature.role == "finish"]
        self._finishes = [hit.position for hit in self._finish_hits]
        self._shutdowns = [hit.position for hit in log.hits if hit.signature.role == "shutdown"]
        self._recoveries = [hit for hit in log.hits if Tag.RECOVERY in hit.signature.tags]
        self._recovery_lines = [hit.line.number for hit in self._recoveries]
        self._results = [hit.position for hit in log.hits if Tag.RESULT in hit.signature.tags]
        self._starts = [hit.position for hit in log.hits if Tag.START in hit.signature.tags]
        self._new_runs = [hit for hit in log.hits if Tag.NEW_RUN in hit.signature.tags]
        self._new_run_positions = [hit.position for hit in self._new_runs]
        self._prompts = [hit for hit in log.hits if Tag.PROMPT in hit.signature.tags]
        self._prompt_positions = [hit.position for hit in self._prompts]
        self._readies = [hit.position for hit in log.hits if Tag.READY in hit.signature.tags]
        self._failed_requests = [hit for hit in log.hits if Tag.FAILED_REQUEST in hit.signature.tags]
        self._failed_request_positions = [hit.position for hit in self._failed_requests]
        self._trouble_lines = [hit.line.number for hit in log.hits if _is_trouble(hit)]
        self._first_failure = next((hit.position for hit in log.hits if _is_own_failure(hit)), log.size)

    @property
    def finished(self) -> bool:
        return bool(self._finishes) and not self._deaths

    @property
    def became_ready(self) -> bool:
        return bool(self._readies) and not self._deaths

    def settle(self, hit: Hit, event: Event) -> None:
        """Mark the event as outlived, or lower its role, as the rest of the log requires."""
        if event.witness is not Witness.JOB_LOG:
            return
        if self._is_followed_by_a_run(hit):
            event.evidence.append(_LATER_RUN)
        if event.role is Role.FAULT:
            return
        if event.role is Role.ERROR and self._is_left_behind(hit, event):
            event.role = Role.SUSPECT
            event.tags |= set() if self._is_serving(hit) else {Tag.LASTING}
            event.evidence.append(_GOES_ON)
        event.outlived |= self.went_on(hit, event.role) or (Tag.AT_EXIT in event.tags and self.finished)
        if Tag.OWN_WORDS in event.tags and hit.line.is_quiet and not self._next_death(hit):
            event.role = Role.HINT
        if Tag.OWN_VERDICT in event.tags:
            return
        if event.role is Role.SUSPECT and (self._is_teardown(hit) or not self.fails_soon(hit)):
            event.role = Role.HINT
        if event.fault.cause is Cause.KILLED and Tag.SIGNALLED in event.tags and hit.position > self._first_failure:
            event.role = Role.HINT  # a launcher clearing up after a failure

    def went_on(self, hit: Hit, role: Role) -> bool:
        if self._is_shutting_down(hit):
            return True
        if _shows_death(hit):
            return False
        death = self._next_death(hit)
        prompt = self._next_prompt(hit)
        until = min(mark.position if mark else self._log.size for mark in (death, prompt))
        if hit.event and Tag.OWN_VERDICT in hit.event.tags:
            return False
        if _between(self._readies, hit.last_position, until):
            return True
        if role is Role.ERROR and self._failed_its_request(hit):
            return False
        if hit.event and (self._exits_after(hit) or _is_last_word_of_its_rank(hit, death)):
            return False
        if role is Role.ERROR and self._ends_its_run(hit):
            return False
        if death and hit.event and Tag.NO_TRACEBACK in hit.event.tags and Tag.SCHEDULER in death.signature.tags:
            return True  # it ran on until its time was up
        steps = _between(self._progress, hit.last_position, until)
        finishes = self._finish_hits[
            bisect_right(self._finishes, hit.last_position) : bisect_right(self._finishes, until)
        ]
        if finishes and (steps or not _is_scripts_echo(finishes[-1], hit, role)):
            return True
        if not death and self._recovers(hit, steps + len(finishes)):
            return True
        return steps >= (1 if role is Role.SUSPECT and not death else _STEPS_THAT_OUTLIVE)

    def _is_left_behind(self, hit: Hit, event: Event) -> bool:
        """Whether this is a caught exception after which the log goes on for long, with no more trouble."""
        if Tag.EXCEPTION not in event.tags or _shows_death(hit) or self._failed_its_request(hit):
            return False
        horizon = hit.line.number + (_CLOSING_LINES_OF_AN_ERROR if self._is_serving(hit) else _LINES_BEFORE_DEATH)
        return self._log.lines > horizon and not _between(self._trouble_lines, hit.line.number, horizon)

    def is_unresolved(self, hit: Hit, event: Event) -> bool:
        """Whether this is a caught exception that is too far from any end to be blamed, yet was not seen handled."""
        if Tag.EXCEPTION not in event.tags or event.outlived or event.role not in (Role.ERROR, Role.SUSPECT):
            return False
        fatal = _shows_death(hit) or self._next_death(hit) or self._next_prompt(hit) or self._failed_its_request(hit)
        return not fatal and self._log.lines - hit.line.number > _LINES_OF_A_TEARDOWN

    def _is_serving(self, hit: Hit) -> bool:
        return bool(self._readies) and self._readies[0] < hit.position and not self._next_death(hit)

    def _failed_its_request(self, hit: Hit) -> bool:
        above = bisect_right(self._failed_request_positions, hit.position)
        if not above:
            return False
        said = self._failed_requests[above - 1]
        is_near = hit.line.number - said.line.number <= _LINES_OF_A_REQUEST
        return is_near and not _between(self._finishes, said.position, hit.position)

    def _next_prompt(self, hit: Hit) -> Hit | None:
        following = bisect_right(self._prompt_positions, hit.last_position)
        return self._prompts[following] if following < len(self._prompts) else None

    def _recovers(self, hit: Hit, signs_of_work: int) -> bool:
        """Whether the program says that it handles this error, or only probed, and is then seen to go on."""
        last = self._last_repeats.get(id(hit), hit)
        if self._exit_positions and self._exit_positions[-1] > hit.position:
            return False
        works = bool(signs_of_work or _between(self._results, last.last_position, self._log.size))
        following = bisect_right(self._recovery_lines, last.line.number - 1)
        said = self._recoveries[following] if following < len(self._recoveries) else None
        if said is None or said.line.number - last.line.number > _LINES_TO_RECOVER:
            return works and hit.event is not None and Tag.PROBE in hit.event.tags
        if Tag.FALLBACK in said.signature.tags:  # the device's work did fail, so it takes more to show a good end
            return works
        return works or (self._log.lines > self._recovery_lines[-1] and said.line.number >= self._last_trouble)

    @cached_property
    def _last_trouble(self) -> int:
        troubles = (hit for hit in reversed(self._log.hits) if hit.signature.role not in ("fact", "finish"))
        return next((hit.line.number for hit in troubles), 0)

    def fails_soon(self, hit: Hit) -> bool:
        """Whether the job ends just after this line, or after an unbroken run of its repeats."""
        return self._ends_after(self._last_repeats.get(id(hit), hit))

    @cached_property
    def _last_repeats(self) -> dict[int, Hit]:
        last: dict[int, Hit] = {}
        following: dict[str, Hit] = {}
        for hit in reversed(self._log.hits):
            repeat = following.get(hit.signature.id)
            near = repeat and hit.event and repeat.line.number - hit.line.number <= _LINES_BETWEEN_REPEATS
            if repeat and near and not _between(self._progress, hit.position, repeat.position):
                last[id(hit)] = last.get(id(repeat), repeat)
            following[hit.signature.id] = hit
        return last

    def _ends_after(self, hit: Hit) -> bool:
        if death := self._next_death(hit):
            return death.line.number - hit.line.number <= _LINES_BEFORE_DEATH
        if (hit.event and Tag.LASTING in hit.event.tags) or _is_fatal(hit.line):
            return True
        prompt = self._next_prompt(hit)
        last_line = prompt.line.number - 1 if prompt else self._log.lines
        following = (line for line in hit.after(_LONGEST_STACK) if line.number <= last_line)
        sayings = (line for line in following if not STACK_OR_RULE.search(line.message))
        is_error = hit.line.level == "E" or _ERROR.match(hit.line.message)
        worked = _between(self._results, hit.last_position, self._log.size)
        most = _CLOSING_LINES_OF_AN_ERROR if is_error and not worked else _CLOSING_LINES
        closing = len(list(islice(sayings, most + 1))) <= most
        return closing and last_line - hit.line.number <= _LONGEST_STACK

    def _is_followed_by_a_run(self, hit: Hit) -> bool:
        death = hit if _shows_death(hit) else self._next_death(hit)
        return death is not None and _between(self._progress, death.last_position, self._log.size) >= _STEPS_OF_A_RUN

    def _exits_after(self, hit: Hit) -> bool:
        """Whether a failing exit status follows at once. Whatever succeeds after that is another command."""
        return self._comes_next(hit, self._exits, self._exit_positions)

    def _ends_its_run(self, hit: Hit) -> bool:
        return self._comes_next(hit, self._new_runs, self._new_run_positions)

    def _comes_next(self, hit: Hit, marks: list[Hit], positions: list[int]) -> bool:
        hit = self._last_repeats.get(id(hit), hit)
        following = bisect_right(positions, hit.last_position)
        if following == len(marks) or marks[following].line.number - hit.line.number > _LINES_BEFORE_EXIT:
            return False
        return not _between(self._progress, hit.last_position, positions[following])

    def _is_teardown(self, hit: Hit) -> bool:
        """A mere warning, or a line that only reads like an error, after the job said that it had finished."""
        is_weak = hit.line.is_quiet or Tag.LAST_RESORT in hit.signature.tags
        if not self.finished or self._finishes[-1] > hit.position or not is_weak:
            return False
        return not _between(self._progress, self._finishes[-1], hit.position)

    def _next_death(self, hit: Hit) -> Hit | None:
        following = bisect_right(self._death_positions, hit.last_position)
        return self._deaths[following] if following < len(self._deaths) else None

    def _is_shutting_down(self, hit: Hit) -> bool:
        asked = bisect_right(self._shutdowns, hit.position)
        if not asked:
            return False
        # A finish or work after the request means that another run has begun.
        since = self._shutdowns[asked - 1]
        if _between(self._finishes, since, hit.position) and _between(self._progress, since, hit.position):
            return False
        near = hit.position - since < _LONGEST_SHUTDOWN and not _between(self._starts, since, hit.position)
        return near and _between(self._progress, since, hit.position) < _STEPS_THAT_OUTLIVE


def _is_trouble(hit: Hit) -> bool:
    return hit.event.role is not Role.HINT if hit.event else hit.signature.role == "symptom"


def _is_own_failure(hit: Hit) -> bool:
    """Whether a process failed by itself here, so that a launcher then kills the others."""
    if hit.event:
        return hit.event.fault.cause is Cause.HOST_CRASH and Tag.ENDED in hit.event.tags
    return hit.signature.role == "symptom" and Tag.CLEARING_UP not in hit.signature.tags


def _is_fatal(line: Line) -> bool:
    return line.level in ("F", "C") or _FATAL.match(line.message) is not None


def _is_scripts_echo(finish: Hit, hit: Hit, role: Role) -> bool:
    """Detect a batch script's "finished", which it prints whether or not its command failed."""
    is_next = finish.line.number - hit.line.number <= _LINES_OF_AN_EPILOGUE
    return role in (Role.ERROR, Role.SYMPTOM) and Tag.IN_WORDS in finish.signature.tags and is_next


def _is_last_word_of_its_rank(hit: Hit, death: Hit | None) -> bool:
    """Detect a rank's last line. The other ranks' later progress says nothing about it."""
    if death is None or hit.line.rank is None or death.line.number - hit.line.number > _LINES_BEFORE_DEATH:
        return False
    return not hit.line.is_quiet and all(line.rank != hit.line.rank for line in hit.after(_LINES_BEFORE_DEATH))


def _shows_death(hit: Hit) -> bool:
    return hit.final or Tag.ENDED in (hit.event or hit.signature).tags


def _between(positions: list[int], start: int, end: int) -> int:
    return bisect_right(positions, end) - bisect_right(positions, start)
