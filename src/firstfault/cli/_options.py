"""Define the report options. A bad output file is refused before the work, which may take hours."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from firstfault.model.errors import InputError, as_input_error
from firstfault.report.recognise import is_csv_report, is_html_report, is_json_report

STANDARD_OUTPUT = "-"
_LOG_SUFFIXES = (".log", ".out", ".err", ".stdout", ".stderr")


def is_open_stream(target: str) -> bool:
    """Return whether the name stands for a file descriptor. The file behind it may be a log, so it is appended to."""
    return bool(re.fullmatch(r"/dev/std(out|err)|/(dev|proc/self)/fd/\d+", target))


class ReportKind(NamedTuple):
    flag: str
    is_report: Callable[[Path], bool]

    def check(self, context: typer.Context, target: str | None) -> str | None:
        if target is None:
            return None
        target = STANDARD_OUTPUT if target == "/dev/stdout" else target
        place = target if target == STANDARD_OUTPUT else os.path.realpath(target)
        if (other := context.meta.setdefault(f"report in {place}", self.flag)) != self.flag and place != os.devnull:
            raise InputError(f"{other} and {self.flag} name the same file")
        if target != STANDARD_OUTPUT:
            self.check_file(target)
        return target

    def check_file(self, target: str) -> None:
        """Refuse a file that cannot be written, or that holds anything but an earlier report of this kind."""
        path = Path(target)
        with as_input_error(f"cannot write the report to {target}"):
            if path.is_dir() or not os.access(path if path.exists() else f"{path.parent}/", os.W_OK):
                fix = "name a file in a folder that you can write to"
                raise InputError(f"cannot write the report to {target}", fix=fix)
            replaceable = is_open_stream(target) or self._may_replace(path)
        # `explain --json *.jsonl` must not cost the user a log, nor `run --json ./app 5` a program.
        if not replaceable:
            raise InputError(
                f"{self.flag} would overwrite {target}, which is not an earlier report",
                fix=f"{self.flag} takes the name of the file to write: {self.flag} report.{self.flag[2:]}",
            )

    def _may_replace(self, path: Path) -> bool:
        if not path.is_file():
            return not path.is_block_device()
        # An empty file is what `mktemp` makes, unless it is a log that nothing has been written to yet.
        return self.is_report(path) if path.stat().st_size else path.suffix.lower() not in _LOG_SUFFIXES

    def option(self, description: str) -> object:
        return typer.Option(self.flag, metavar="FILE", callback=self.check, help=description)


JSON = ReportKind("--json", is_json_report)
HTML = ReportKind("--html", is_html_report)
CSV = ReportKind("--csv", is_csv_report)

JsonOption = Annotated[str | None, JSON.option("Also write the verdict as JSON; - is standard output.")]
HtmlOption = Annotated[str | None, HTML.option("Also write the verdict as one self-contained page, with drawings.")]
CsvOption = Annotated[str | None, CSV.option("With --each: write a table; - is standard output.")]
MarkdownOption = Annotated[bool, typer.Option("--markdown", help="Print the verdict ready to paste into an issue.")]
