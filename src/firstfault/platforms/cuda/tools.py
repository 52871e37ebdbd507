"""Find NVIDIA's programs: those of the [cuda] extra first, since their versions are known, then a toolkit's."""

import os
import shutil
import sys
from pathlib import Path

INSTALL_COMMAND = "pip install nvidia-cuda-nvdisasm nvidia-cuda-sanitizer-api"


def find_tool(name: str) -> Path | None:
    """The path of `nvdisasm` or `compute-sanitizer`, if there is one."""
    # The wheels share a namespace package and put nothing on PATH. The sanitizer runs from beside its libraries.
    wheels = [folder for entry in sys.path if entry for folder in sorted(Path(entry).glob("nvidia/cu[0-9]*"))[::-1]]
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = [
        *(wheel / inner for wheel in wheels for inner in (name, "bin")),
        *os.get_exec_path(),
        *(Path(toolkit, "bin") for toolkit in toolkits if toolkit),
    ]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found) if found else None
