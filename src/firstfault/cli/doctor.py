import sys
from typing import Annotated

import typer

from firstfault.cli._help import examples
from firstfault.cli._options import HtmlOption, JsonOption, MarkdownOption
from firstfault.cli._output import Reports, deliver

_TEST = "Also run short known-answer tests of each device's memory and arithmetic."
_DEVICE = "Test only this device, such as cuda:0. Repeatable."
_MEMORY = "Test this much of each device, such as 8G. By default, half of a CUDA GPU's free memory."
SUMMARY = "List the devices, and test the hardware."
EXAMPLES = examples(
    ("See what is here, and what can be checked", "doctor"),
    ("Test one GPU's memory and arithmetic", "doctor --test --device cuda:1"),
)


def doctor(
    test: Annotated[bool, typer.Option("--test", help=_TEST)] = False,
    device: Annotated[list[str] | None, typer.Option(metavar="D", help=_DEVICE)] = None,
    memory: Annotated[str | None, typer.Option(metavar="SIZE", help=_MEMORY)] = None,
    json_file: JsonOption = None,
    html_file: HtmlOption = None,
    markdown: MarkdownOption = False,
) -> None:
    """List the devices and drivers, their health, and what can be checked here. Changes no setting."""
    from firstfault.commands.doctor import doctor

    verdict = doctor(test=test, devices=device or [], memory=memory)
    raise typer.Exit(deliver(verdict, sys.stdout, Reports(json_file, html_file, markdown)))
