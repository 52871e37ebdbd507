import sys
from typing import Annotated

import typer

from firstfault.cli._help import examples
from firstfault.cli._options import CSV, CsvOption, HtmlOption, JsonOption, MarkdownOption
from firstfault.cli._output import EXIT_STATUS, Reports, deliver, print_bytes, write_report
from firstfault.model.errors import InputError

_PATHS = "Logs, folders, bundles, core dumps or a saved run, all from one job; - is standard input."
_EACH = "Treat each entry of the folder as its own job; --json writes a line for each."
_FIELD = "With --each: also group the jobs by what this regular expression's first group matches."
_SOURCE = "The program's source, in which to find the line that an error names."
SUMMARY = "Find the first fault in logs, dumps or a saved run."
EXAMPLES = examples(
    ("Find the first fault among all the logs of a job", "explain logs/"),
    ("Read a core dump", "explain core_1234.nvcudmp"),
    ("Sort many failed jobs into kinds", "explain --each jobs/ --csv jobs.csv"),
)


def explain(
    paths: Annotated[list[str] | None, typer.Argument(metavar="[PATH]...", help=_PATHS)] = None,
    each: Annotated[bool, typer.Option("--each", help=_EACH)] = False,
    field: Annotated[list[str] | None, typer.Option(metavar="NAME=PATTERN", help=_FIELD)] = None,
    source: Annotated[str | None, typer.Option(metavar="DIR", help=_SOURCE)] = None,
    json_file: JsonOption = None,
    html_file: HtmlOption = None,
    markdown: MarkdownOption = False,
    csv_file: CsvOption = None,
) -> None:
    """Find the first fault in what a failed job left behind. Needs no GPU."""
    reports = Reports(json_file, html_file, markdown)
    if each:
        raise typer.Exit(_each(paths or [], field or [], source, reports, csv_file))
    if field or csv_file:
        raise InputError(f"{'--field' if field else '--csv'} is for many jobs", fix="add --each")
    from firstfault.commands.explain import explain as explain_job

    piped = sys.stdin is not None and not sys.stdin.isatty()
    verdict = explain_job(paths or (["-"] if piped else []), source=source)
    raise typer.Exit(deliver(verdict, sys.stdout, reports))


def _each(paths: list[str], fields: list[str], source: str | None, reports: Reports, csv_file: str | None) -> int:
    from firstfault.report.batch import as_csv, as_json_lines, as_text, as_verdict
    from firstfault.workflows.analysis.explain_batch import explain_each

    batch, names = explain_each(paths, fields, source)
    overview, shown = as_verdict(batch), "-" not in (*reports, csv_file)
    if shown and not reports.markdown:
        print_bytes(as_text(batch).encode(sys.stdout.encoding, "backslashreplace"))
    lines = None if reports.json_file is None else as_json_lines(batch.jobs)
    deliver(overview, sys.stdout if shown and reports.markdown else None, reports, json=lines)
    if csv_file is not None:
        write_report(as_csv(batch.jobs, names), csv_file, CSV)
    return EXIT_STATUS[overview.outcome]
