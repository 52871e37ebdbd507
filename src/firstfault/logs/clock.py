"""Parse the timestamps of log lines, and set the events' times."""

import re
import time
from datetime import datetime, timedelta, timezone
from itertools import pairwise

from firstfault.logs.job import Hit, Job, Log

_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905
_CLOCK = r"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d(?:[.,]\d+)?)"
_FORMS = (
    rf"(?:(?P<year>\d{{4}})[-/])?(?P<month>\d\d)[-/](?P<day>\d\d)[-T_ ]{_CLOCK} ?(?P<zone>Z|[+-]\d\d:?\d\d)?",
    rf"(?P<month>[A-Z][a-z]{{2}}) +(?P<day>\d\d?) (?:(?P<year>\d{{4}}) )?{_CLOCK}(?: (?P<year_2>\d{{4}}))?",
    rf"^(?P<month>\d\d?)(?P<day>\d\d) {_CLOCK}",
)
_LINES_TO_A_STAMP = 4


def set_times(job: Job) -> None:
    stamped = [(hit, stamp) for hit in job.hits if hit.event and (stamp := _stamp(hit))]
    years = (found[0] for _, stamp in stamped if (found := re.search(r"(?<![\d.,])20\d\d(?=[-/ ]|$)", stamp)))
    year = int(next(years, time.gmtime().tm_year))
    for hit, stamp in stamped:
        assert hit.event
        hit.event.time = seconds(stamp, year)
    for log in job.logs:
        _turn_if_newest_first(log)


def _stamp(hit: Hit) -> str | None:
    """Its own, or the next line's: a line with none was written by then, but perhaps hours after the one before."""
    return hit.line.time or next((line.time for line in hit.after(_LINES_TO_A_STAMP) if line.time), None)


def seconds(stamp: str, usual_year: int) -> float | None:
    """Unix time. A stamp with no zone is read as this machine's local time."""
    if re.fullmatch(r"1\d{9}(?:\.\d+)?", stamp):
        return float(stamp)
    found = next(filter(None, (re.search(form, stamp) for form in _FORMS)), None)
    if not found:
        return None
    part = found.groupdict()
    try:
        month = int(part["month"]) if part["month"].isdigit() else _MONTHS.index(part["month"]) + 1
        year = int(part.get("year") or part.get("year_2") or usual_year)
        start = datetime(year, month, int(part["day"]), int(part["hour"]), int(part["minute"]), tzinfo=_zone(part))
        return start.timestamp() + float(part["second"].replace(",", "."))
    except (ValueError, OverflowError, OSError):
        return None


def _zone(part: dict[str, str]) -> timezone | None:
    zone = part.get("zone")
    if not zone or zone == "Z":
        return timezone.utc if zone else None
    return timezone(timedelta(hours=int(zone[:3]), minutes=int(zone[0] + zone[-2:])))


def _turn_if_newest_first(log: Log) -> None:
    events = [hit.event for hit in log.hits if hit.event]
    times = [event.time for event in events if event.time is not None]
    # One job's ranks print slightly out of order, but a system's journal read backwards never goes forwards.
    backwards = len(times) == len(events) > 1 and times[0] > times[-1] and all(a >= b for a, b in pairwise(times))
    if backwards and all(event.fault.rank is None for event in events):
        for event in events:
            event.position = -event.position
