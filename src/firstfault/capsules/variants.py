"""Temporary copies of a capsule with one thing changed, for experiments on its launch."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from firstfault.capsules.format import MANIFEST, Capsule


def variant(
    capsule: Capsule, scratch: Path, files: Mapping[str, bytes], details: dict[str, Any] | None = None
) -> Capsule:
    """Return a copy under `scratch` in which `files` have new contents. Its other files are links to the original's."""
    copy = replace(capsule, path=Path(tempfile.mkdtemp(dir=scratch)), details=details or capsule.details)
    for name in capsule.files:
        copy.file(name).parent.mkdir(parents=True, exist_ok=True)
        if name in files:
            copy.file(name).write_bytes(files[name])
        else:
            copy.file(name).symlink_to(capsule.file(name).absolute())
    manifest = json.loads((capsule.path / MANIFEST).read_bytes())
    (copy.path / MANIFEST).write_text(json.dumps(manifest | {"details": copy.details}))
    return copy
