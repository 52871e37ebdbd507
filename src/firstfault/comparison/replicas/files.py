"""Find the result files in some folders, and the log of each."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from firstfault.comparison.readers.files import reading_of
from firstfault.comparison.readers.folders import files_under
from firstfault.comparison.result_file import without_compression

_LOG = re.compile(
    r"(.*?)(?:(?:^|[._-])(?:stderr|stdout|log)(?:\.txt|\.log)?|\.err)(?:\.gz|\.bz2|\.xz|\.zst)?", re.IGNORECASE
)


def results_and_logs(paths: Sequence[str], skipped: list[Path]) -> tuple[list[Path], list[Path]]:
    files: list[Path] = []
    for path in map(Path, paths):
        with reading_of(path):
            path.stat()
            files += sorted(files_under(path, skipped)) if path.is_dir() else [path]
    files = list(dict.fromkeys(files))
    logs = {path for path in files if _LOG.fullmatch(path.name)}
    return [path for path in files if path not in logs], [path for path in files if path in logs]


def logs_of(units: Mapping[str, Sequence[Path]], logs: Sequence[Path]) -> dict[Path, Path]:
    """A log belongs to the result of its name, nearest first. A plain stderr.txt belongs to its folder's results."""
    by_name = defaultdict(list)
    for log in sorted(logs, key=lambda log: "stdout" in log.name):  # errors are likelier in the others
        by_name[match[1] if (match := _LOG.fullmatch(log.name)) else ""].append(log)
    beside = {(log.parent, name): log for name, named in by_name.items() for log in reversed(named)}
    found = {}
    for replicas in units.values():
        for result in replicas:
            stem = without_compression(result).stem
            others = [other for other in replicas if other != result]
            choices = [beside.get((result.parent, name)) for name in (result.name, stem)]
            if all(without_compression(other).stem != stem for other in others) and len(by_name.get(stem, ())) == 1:
                choices.append(by_name[stem][0])
            if all(other.parent != result.parent for other in others):
                choices.append(beside.get((result.parent, "")))
            if own := next(filter(None, choices), None):
                found[result] = own
    return found
