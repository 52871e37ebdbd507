"""Render a verdict as one self-contained HTML page, with no script and no request."""

from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined

from firstfault.model.label import Label
from firstfault.model.verdict import Verdict
from firstfault.model.wording import rank_list
from firstfault.report.masking import without_secrets
from firstfault.report.page.canvas import Figure
from firstfault.report.page.drift import drift_map
from firstfault.report.page.heat_map import heat_map
from firstfault.report.page.losses import loss_history
from firstfault.report.page.memory import overrun
from firstfault.report.page.memory_by_step import memory_by_step
from firstfault.report.page.timeline import rank_timeline
from firstfault.report.page.trials import rate_charts, trial_matrix
from firstfault.report.rows import level, pointers, rows, short, whereabouts
from firstfault.report.text import bounded

_MOST_NOTES = 20


def as_html(verdict: Verdict) -> bytes:
    verdict = without_secrets(verdict)
    environment = Environment(
        loader=PackageLoader(__name__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: bounded(value) if type(value) is str else value,
    )
    fault, matrix = verdict.fault, verdict.trigger and trial_matrix(verdict.trigger)
    drawn = {Label.MAP, Label.MATRIX} if matrix else {Label.MAP}  # the drawings take the place of these notes' text
    page = environment.get_template("page.html").render(
        verdict=verdict,
        fault=fault,
        level=level(verdict),
        pointers=pointers(fault) if fault else [],
        whereabouts=whereabouts(fault) if fault else [],
        rows=[row for row in rows(verdict, _MOST_NOTES) if row.label not in drawn],
        figures=_figures(verdict),
        matrix=matrix,
        short=short,
        rank_list=rank_list,
        version=version("firstfault"),
    )
    return page.encode()


def _figures(verdict: Verdict) -> list[Figure]:
    fault, comparison = verdict.fault, verdict.comparison
    figures = [
        rank_timeline(verdict.timeline) if verdict.timeline else None,
        overrun(fault.buffer) if fault and fault.buffer else None,
        heat_map(comparison) if comparison else None,
        drift_map(verdict.divergence.drift, fault) if verdict.divergence and verdict.divergence.drift else None,
        memory_by_step(verdict.memory) if verdict.memory else None,
        loss_history(fault) if fault else None,
        *(rate_charts(verdict.trigger) if verdict.trigger else ()),
    ]
    return [figure for figure in figures if figure]
