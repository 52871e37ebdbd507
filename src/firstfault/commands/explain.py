"""`explain`: a verdict on evidence that already exists."""

import os
from collections.abc import Sequence

from firstfault.model.errors import InputError
from firstfault.model.verdict import Verdict
from firstfault.workflows.analysis.explain_job import explain_job

Name = str | os.PathLike[str]


def explain(*paths: Name | Sequence[Name], source: Name | None = None) -> Verdict:
    """Find the first fault in one job's logs, folders, bundles and dumps, or in a saved run. `-` is standard input.

    `source` is the folder of the program's source, in which to find the line that an error names.
    """
    names = [os.fspath(name) for path in paths for name in ([path] if isinstance(path, str | os.PathLike) else path)]
    if not names or not all(names):
        raise InputError("nothing to explain", fix="name a log, a folder or a dump, or pipe a log in")
    if source is None:
        return explain_job(names)
    from firstfault.logs.source_tree import SourceTree

    tree = SourceTree(os.fspath(source))
    return tree.annotated(explain_job(names))
