import sys
from pathlib import Path
from typing import Annotated

import typer

from firstfault.cli._help import examples
from firstfault.cli._options import HtmlOption, JsonOption, MarkdownOption
from firstfault.cli._output import Reports, deliver

_OUT = "Keep the snapshot in this folder. A job's hosts can share one, for `explain` to give one verdict."
_NATIVE = "Also read the C and C++ frames of processes that are not stuck. This pauses each for a moment."
SUMMARY = "Say why a running job is stuck, and leave it running."
EXAMPLES = examples(
    ("Look at a launcher and all that it started", "attach 4242"),
    ("On each host of a job, for one `explain` afterwards", "attach --out /shared/stuck 4242"),
)


def attach(
    pids: Annotated[list[int], typer.Argument(metavar="PID...", show_default=False)],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help=_OUT)] = None,
    native: Annotated[bool, typer.Option("--native", help=_NATIVE)] = False,
    json_file: JsonOption = None,
    html_file: HtmlOption = None,
    markdown: MarkdownOption = False,
) -> None:
    """Say why running processes and their descendants are stuck, though `run` did not start them.

    They are left running.
    """
    from firstfault.commands.attach import attach

    verdict = attach(pids, out=out, native=native)
    raise typer.Exit(deliver(verdict, sys.stdout, Reports(json_file, html_file, markdown)))
