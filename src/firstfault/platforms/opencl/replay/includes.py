"""Copy the headers that an OpenCL program includes into its capsule."""

import re
import shutil
from pathlib import Path, PurePosixPath

_SEARCHED = re.compile(r"""(?:^|\s)-I\s*("[^"]*"|'[^']*'|\S+)""")
_INCLUDED = re.compile(rb'^\s*#\s*include\s*[<"]([^>"\n]+)[>"]', re.M)


def without_search_folders(options: str) -> str:
    return _SEARCHED.sub("", options).strip()


def copy_includes(source: Path, options: str, working: Path, into: Path) -> list[str]:
    """Returns the names of those that were found and cannot be copied. One that isn't found is behind an #if."""
    folders = [working / folder.strip("\"'") for folder in _SEARCHED.findall(options)] + [working]
    left_out: list[str] = []

    def follow(file: Path, beside: list[tuple[Path, PurePosixPath]]) -> None:
        for spelled in _INCLUDED.findall(file.read_bytes()):
            name = PurePosixPath(spelled.decode(errors="replace"))
            places = beside + [(folder, PurePosixPath()) for folder in folders]
            found, within = next(((f / name, inner) for f, inner in places if (f / name).is_file()), (None, name))
            copy = (into / within / name).resolve()
            if found and not copy.is_relative_to(into.resolve()):
                left_out.append(str(name))
            elif found and not copy.exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(found, copy)
                follow(found, [(found.parent, (within / name).parent)])

    follow(source, [])
    return left_out
