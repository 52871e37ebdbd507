"""One rank's dump, as a pickle or as JSON. The pickle is read as data: nothing in it is run."""

import math
import re
from pathlib import Path
from typing import Any

import msgspec

from firstfault.comparison import safe_pickle
from firstfault.model.errors import InputError
from firstfault.model.fault import Location
from firstfault.platforms.host.tracebacks import users_frame
from firstfault.text_files import open_text

_NEWEST_MAJOR_VERSION = 2
_RANK = re.compile(r"(?i)rank[-_.]?(\d{1,7})|(\d{1,7})(?:\.[a-z]+)*$")
# Ranks may differ in the shapes that they give any other collective.
_SAME_SHAPE_EVERYWHERE = ("all_reduce", "broadcast", "reduce", "_all_gather_base", "_reduce_scatter_base")


class Frame(msgspec.Struct):
    filename: str = ""
    line: int = 0
    name: str = ""


class Collective(msgspec.Struct):
    process_group: tuple[str, str] = ("0", "")
    collective_seq_id: int | None = None
    seq_id: int = 0  # before format 2.0
    p2p_seq_id: int = 0
    profiling_name: str = ""
    state: str = ""
    retired: bool = False
    is_p2p: bool = False
    input_sizes: list[list[int]] = []
    input_dtypes: list[str] = []
    frames: list[Frame] = []

    @property
    def number(self) -> int:
        return self.seq_id if self.collective_seq_id is None else self.collective_seq_id

    @property
    def operation(self) -> str:
        return self.profiling_name.rpartition(":")[2].partition(" ")[0] or "a collective"

    @property
    def peer(self) -> int | None:
        """As a position in the group, from a name such as `nccl:send 0->1` or `nccl:recv 1<-0`."""
        found = re.search(r"(?:->|<-)(\d{1,7})$", self.profiling_name)
        return int(found[1]) if found else None

    @property
    def elements(self) -> int:
        return sum(map(math.prod, self.input_sizes))

    @property
    def signature(self) -> tuple[object, ...]:
        """What every rank must agree on."""
        if self.operation not in _SAME_SHAPE_EVERYWHERE:
            return (self.operation,)
        return self.operation, self.elements, *self.input_dtypes[:1]

    @property
    def is_pending(self) -> bool:
        """Gloo never marks a call completed. It retires it, whether it succeeded or not."""
        return self.state != "completed" and not self.retired

    @property
    def caller(self) -> Location | None:
        return users_frame(
            Location(f.filename, f.line, None, f.name) for f in self.frames if f.filename.endswith(".py")
        )


class Dump(msgspec.Struct):
    version: str = "1"
    entries: list[Collective] = []
    pg_config: dict[str, dict[str, Any]] = {}

    def members(self, group: str) -> set[int]:
        """Empty where the dump does not say."""
        return {int(rank) for rank in re.findall(r"\d{1,7}", str(self.pg_config.get(group, {}).get("ranks", "")))}


def rank_of(path: Path) -> int:
    found = _RANK.search(path.name)
    if not found:
        raise InputError(f"{path} has no rank in its name, as in nccl_trace_rank_3")
    return int(found[1] or found[2])


def load(path: Path) -> Dump:
    try:
        with path.open("rb") as file:
            is_pickle = file.peek(1).startswith(b"\x80")
            content = safe_pickle.load(file, str(path)) if is_pickle else msgspec.json.decode(open_text(file).read())
        version = str(content.get("version", "")) if isinstance(content, dict) else ""
        if (major := re.match(r"\d{1,9}", version)) and int(major[0]) > _NEWEST_MAJOR_VERSION:
            raise InputError(f"{path} is a flight-recorder dump of format {version}, which is newer than firstfault")
        return msgspec.convert(content, Dump, strict=False)
    except msgspec.DecodeError as error:
        raise InputError(f"{path} is a damaged flight-recorder dump: {error}") from error
