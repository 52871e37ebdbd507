"""Enable `plugin/firstfault_order.py`, and read the test results that it wrote."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from firstfault.experiments.trial import Failure, How

_PLUGIN = Path(__file__).with_name("plugin")


class Notes(NamedTuple):
    started: list[str]
    failures: list[Failure]
    unfinished: bool  # the process ended inside the last test that started


def plugin_variables(order: list[str] | None, scratch: Path, environment: Mapping[str, str]) -> dict[str, str]:
    (scratch / "order.json").write_text(json.dumps(order))
    return {
        "FIRSTFAULT_ORDER": str(scratch),
        "PYTHONPATH": ":".join(filter(None, [environment.get("PYTHONPATH"), str(_PLUGIN)])),
        "PYTEST_PLUGINS": ",".join(filter(None, [environment.get("PYTEST_PLUGINS"), "firstfault_order"])),
    }


def read_notes(scratch: Path) -> Notes:
    path = scratch / "tests.jsonl"
    *lines, _torn = path.read_bytes().split(b"\n") if path.exists() else [b""]
    started: list[str] = []
    failures = []
    running = False
    for note in map(json.loads, lines):
        running = "finished" not in note
        if "started" in note:
            started.append(note["started"])
        elif "failed" in note:
            message = note["failed"].strip()
            failures.append(
                Failure(
                    how=How.TEST,
                    message=message.partition("\n")[0].encode(errors="replace").decode(),
                    item=started[-1],
                    position=len(started) - 1,
                    seconds=note["seconds"],
                    raised_at=note["raised_at"],
                    # The error comes first: the report also quotes source code, which may only mention errors.
                    output=f"{message}\n\n{note['report']}\n".encode(errors="replace"),
                )
            )
    return Notes(started, failures, running)
