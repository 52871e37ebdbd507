"""What the PyTorch processes of a run recorded, as findings."""

from firstfault.model.event import Findings
from firstfault.model.wording import counted
from firstfault.platforms.pytorch.inside.base.contract import FOLDER
from firstfault.runfolder.folder import SavedRun
from firstfault.runfolder.process_tree import Tree


def read(run: SavedRun) -> Findings:
    findings = _read_records(run)
    if run.settings.trace:
        findings.extend(_traced(run))
    return findings


def _traced(run: SavedRun) -> Findings:
    from firstfault.runfolder.op_trace import count_values

    if values := count_values(run.path):
        return Findings(checked=[counted(values, "traced value")])
    gap = "--trace recorded nothing: no process was seen to use PyTorch's tensors or a GPU in the traced steps"
    return Findings(gaps=[] if Tree(run.path).device_users else [gap])


def _read_records(run: SavedRun) -> Findings:
    if not (run.path / FOLDER).is_dir():
        gaps = ["--against cpu checked nothing: no process was seen to import torch"] if run.settings.against else []
        if run.settings.numerics and not Tree(run.path).device_users:
            gaps.append("--numerics checked nothing: no process was seen to import torch or use a GPU")
        return Findings(gaps=gaps)
    from firstfault.platforms.pytorch import coverage
    from firstfault.platforms.pytorch.nan import first
    from firstfault.platforms.pytorch.records import load

    records, damaged = load(run.path)
    findings = Findings(gaps=damaged)
    findings.extend(coverage.read(records, run))
    findings.extend(first.read(records, run))
    if any(record.ignored_strides for record in records):
        from firstfault.platforms.pytorch.failures import strides

        findings.extend(strides.read(records, run))
    if run.settings.against:
        from firstfault.platforms.pytorch import wrong_results

        findings.extend(wrong_results.read(records, run))
    return findings
