"""Read the outputs of a Jupyter notebook's cells."""

import codecs
import io
import re
from collections.abc import Callable
from typing import IO

import msgspec

from firstfault.text_files import DamagedFile

_KEY = re.compile(rb'\s*"(\w+)":')
_OUTPUTS = (b"text", b"traceback")


class _Output(msgspec.Struct):
    text: str | list[str] = ""
    traceback: list[str] = []


class _Cell(msgspec.Struct):
    outputs: list[_Output] = []


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def outputs(stream: IO[bytes], on_damage: Callable[[OSError], None]) -> IO[bytes]:
    """Blank all but the cells' outputs, so that their code raises no alarm and the lines keep their numbers."""
    notebook = stream.read().removeprefix(codecs.BOM_UTF8).rstrip()
    if b"\n" in notebook:
        if not notebook.endswith(b"\n}"):
            on_damage(DamagedFile("it is cut off"))
    else:
        try:
            notebook = msgspec.json.format(msgspec.json.encode(msgspec.json.decode(notebook, type=_Notebook)), indent=1)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            on_damage(DamagedFile(f"it is not a whole notebook: {error}"))
    kept = io.BytesIO()
    wanted = False
    for line in io.BytesIO(notebook):
        if key := _KEY.match(line):
            wanted = key[1] in _OUTPUTS
        elif line.strip().startswith(b"]"):
            wanted = False
        kept.write(line if wanted else b"\n")
    kept.seek(0)
    return kept
