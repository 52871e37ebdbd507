import sys
from pathlib import Path
from typing import Annotated

import typer

from firstfault.cli._help import examples
from firstfault.cli._options import HtmlOption, JsonOption, MarkdownOption
from firstfault.cli._output import Reports, deliver

_DEVICE = "Run it here: a GPU's number, or part of an OpenCL device's name. Give several to compare their results."
_CHECK = "Also run it under compute-sanitizer or Oclgrind, for bounds, races and uninitialised reads."
_EXPORT = "Write every buffer, before and after the launch, as .npy files in this new or empty folder."
_DTYPE = "The type of a buffer's values, or of every buffer that has none: argument0=float16, or float32. Repeatable."
SUMMARY = "Run one captured launch again, alone."
EXAMPLES = examples(
    ("Find the line and thread of a stray access or a race", "replay --check capsule"),
    ("See whether two GPUs agree", "replay --device 0 --device 1 --repeat 100 capsule"),
)


def replay(
    capsule: Annotated[Path, typer.Argument(metavar="CAPSULE", show_default=False)],
    device: Annotated[list[str] | None, typer.Option(metavar="D", help=_DEVICE)] = None,
    repeat: Annotated[int, typer.Option(metavar="N", help="Run it N times, and say whether the results vary.")] = 1,
    check: Annotated[bool, typer.Option("--check", help=_CHECK)] = False,
    export: Annotated[Path | None, typer.Option(metavar="DIR", help=_EXPORT)] = None,
    dtype: Annotated[list[str] | None, typer.Option(metavar="[BUFFER=]TYPE", help=_DTYPE)] = None,
    timeout: Annotated[float, typer.Option(metavar="S", help="End a run or a check that takes longer.")] = 600,
    json_file: JsonOption = None,
    html_file: HtmlOption = None,
    markdown: MarkdownOption = False,
) -> None:
    """Run one captured launch again, here or on another machine.

    A capsule is the folder that `diagnose` or `run --capture` made. This runs the kernel in it, but never its script.
    """
    from firstfault.commands.replay import replay

    verdict = replay(
        capsule, devices=device or [], repeat=repeat, check=check, export=export, dtypes=dtype or [], timeout=timeout
    )
    raise typer.Exit(deliver(verdict, sys.stdout, Reports(json_file, html_file, markdown)))
