"""Accumulate the log lines about one failed task."""

import re
from collections.abc import Callable

from msgspec import Struct

from firstfault.model.fault import Location
from firstfault.platforms.ascend.aicore import report
from firstfault.platforms.ascend.aicore.report import CoreReport
from firstfault.platforms.ascend.files.tensor import Tensor, dtype_named
from firstfault.platforms.ascend.log_parsing.allocations import Allocations
from firstfault.platforms.ascend.log_parsing.black_box import BlackBox

_FIELD = re.compile(r"(?:^|[,;] ?)([a-z][a-z_ ]*)[=:]([^,;]*)")
_NUMBER = re.compile(r"\b(?:0x[0-9a-fA-F]{1,16}|\d{1,20})\b")
_CONSOLE_SUFFIX = re.compile(r"\.?\[FUNC:.*|\.$")
_GRAPH_PREFIX = re.compile(r"^\d*-?\d+_\d+_(?:\d+_)?")  # what graph mode puts before a node's name
_NO_NAME = ("", "none", "(null)")


class Assertion(Struct):
    condition: str
    message: str
    source: Location


class Incident(Struct, kw_only=True):
    cores: list[CoreReport] = []
    when: str | None = None  # by the host's clock, as printed
    device: int | None = None  # the process's own number for it
    stream: int | None = None
    task: int | None = None
    flip: int | None = None  # how often the stream's task ids had wrapped
    node: str | None = None
    node_type: str | None = None
    kernel: str | None = None
    return_codes: set[int] = set()  # the task's and the API's
    assertion: Assertion | None = None
    printed_offset: int | None = None  # the corrected pc, where the runtime worked it out
    printed_source: Location | None = None
    block_dim: int | None = None
    tiling_key: int | None = None
    tiling: bytes = b""
    tensors: dict[str, Tensor] = {}  # by label
    loaded: dict[int, Tensor] = {}  # what the exception dump read, by argument
    pointer_lists: bool = False  # some argument is a list of tensors
    before: dict[int, int] = {}  # the argument words, by position
    after: dict[int, int] = {}
    dump_file: str | None = None
    dump_failure: str | None = None
    allocations: Allocations | None = None
    cleared: bool | None = None  # whether a task zeroed its atomic outputs; None if the log would not show it
    atomic_overflow: bool = False
    black_box: BlackBox | None = None

    @property
    def first_argument(self) -> int:
        """1 where the tensors follow an address that the cube and vector cores share."""
        return int(min(self.loaded, default=0) == 1)

    def absorb(self, message: str) -> None:
        """Take what a line of the failing process says."""
        for pattern, reader in _READERS:
            if match := pattern.search(message):
                reader(self, match)


def _fields(text: str) -> dict[str, str]:
    return {name.strip(): value.strip() for name, value in _FIELD.findall(_CONSOLE_SUFFIX.sub("", text.strip()))}


def _numbers(text: str) -> list[int]:
    return [int(number, 16 if number.startswith("0x") else 10) for number in _NUMBER.findall(text)]


def _number(text: str | None) -> int | None:
    return next(iter(_numbers(text or "")), None)


def _core(incident: Incident, match: re.Match[str]) -> None:
    if core := report.parse(match.string):
        incident.cores.append(core)


def _extension(incident: Incident, match: re.Match[str]) -> None:
    """It names no core, and belongs to the line above. A paste may begin with it."""
    if not incident.cores:
        incident.cores.append(report.from_extension(match[1]))
    if incident.cores[-1].words is None:
        report.extend(incident.cores[-1], match.string)


def _failed_task(incident: Incident, match: re.Match[str]) -> None:
    if incident.task is not None:
        return
    fields = _fields(match[1])
    incident.device, incident.flip = _number(fields.get("device_id")), _number(fields.get("flip_num"))
    incident.stream, incident.task = _number(fields.get("stream_id")), _number(fields.get("task_id"))
    names = [fields.get(key, "") for key in ("func_name", "fault kernel info ext", "fault kernel_name")]
    incident.kernel = next((name for name in names if name not in _NO_NAME), None)
    if _GRAPH_PREFIX.match(names[-1]) or names[0] not in _NO_NAME:
        incident.node = _GRAPH_PREFIX.sub("", names[-1]) or None


def _node(incident: Incident, match: re.Match[str]) -> None:
    incident.node, incident.node_type = match[1], match[2]


def _kernel(incident: Incident, match: re.Match[str]) -> None:
    """The task's own name is kept where it is this one with a tiling key added."""
    if not (incident.kernel or "").startswith(match[1]):
        incident.kernel = match[1]


def _return_code(incident: Incident, match: re.Match[str]) -> None:
    incident.return_codes.update(_numbers(match[0]))


def _assertion(incident: Incident, match: re.Match[str]) -> None:
    if incident.assertion is None:
        incident.assertion = Assertion(match[3], match[4].strip().rstrip("!"), Location(match[1], int(match[2])))


def _tensor(incident: Incident, match: re.Match[str]) -> None:
    fields = dict(part.partition(":")[::2] for part in match[3].split(";"))
    tensor = Tensor(
        role=match[1],
        index=int(match[2]),
        dtype=dtype_named(fields.get("dtype", "")),
        layout=fields.get("format"),
        shape=tuple(map(int, re.findall(r"-?\d{1,19}", fields["shape"]))) if "shape" in fields else None,
        address=_number(fields.get("addr")),
        size=_number(fields.get("size")),
    )
    incident.tensors[tensor.label] = tensor


def _loading(incident: Incident, match: re.Match[str]) -> None:
    incident.pointer_lists |= "pointer" in match[1]
    incident.loaded.setdefault(int(match[2]), Tensor(role="argument", index=int(match[2])))


def _loaded(incident: Incident, match: re.Match[str]) -> None:
    if incident.loaded and (tensor := incident.loaded[next(reversed(incident.loaded))]).address is None:
        tensor.address, tensor.size = _number(match[1]), int(match[2])


def _arguments(incident: Incident, match: re.Match[str]) -> None:
    words = incident.before if match["moment"] == "before" else incident.after
    first = int(match["early"] or match["late"] or 0)
    for position, word in enumerate(_numbers(match["words"]), first):
        words.setdefault(position, word)


def _tiling(incident: Incident, match: re.Match[str]) -> None:
    """Lines without the heading continue it."""
    incident.tiling = (b"" if match[1] else incident.tiling) + bytes.fromhex(match[2].replace("0x", ""))


def _symbolized(incident: Incident, match: re.Match[str]) -> None:
    incident.printed_source = incident.printed_source or Location(match[1], int(match[2]))


def _first(name: str, convert: Callable[[str], object] = _number) -> Callable[[Incident, re.Match[str]], None]:
    def read(incident: Incident, match: re.Match[str]) -> None:
        if not getattr(incident, name):
            setattr(incident, name, convert(match[1]))

    return read


_READERS: list[tuple[re.Pattern[str], Callable[[Incident, re.Match[str]], None]]] = [
    (re.compile(pattern), reader)
    for pattern, reader in (
        (r"core id is \d+, error code = ", _core),
        (
            r"The extend info: errcode:\(((?:0x[0-9a-f]{1,16}|\d{1,4})(?:, ?(?:0x[0-9a-f]{1,16}|\d{1,4}))*)\)",
            _extension,
        ),
        (r"(?:(?:[Aa]icore|AI Core) kernel|fftsplus task) execut(?:e|ion) failed(, .*)", _failed_task),
        (r"Begin to dump callback exception.*kernelName=(\w+)", _kernel),
        (r"retCode=0x[0-9a-f]{2}\b|\b507\d{3}\b", _return_code),
        (r"([^\s\]]{1,500}):(\d{1,9}): Assertion `(.*?)'(.*)", _assertion),
        (r"\[AIC_INFO\] node_name:(.*?), node_type:(.*?),", _node),
        (r"\[AIC_INFO\] dev_func:(\w+)", _kernel),
        (r"\[AIC_INFO\] (input|output|workspace):(\d{1,9});(.*)", _tensor),
        (r"(?:\[AIC_INFO\] block_dim:|argsSize=\d+, blockDim=)(\d+)", _first("block_dim")),
        (r"(?:\[AIC_INFO\] tiling_key:|tilingKey = )(\d+)", _first("tiling_key")),
        (r"\[AIC_INFO\] (tiling_data:)?((?:0x[0-9a-f]{2}\b ?)+)", _tiling),
        (
            r"\[AIC_INFO\] args(?:\((?P<early>\d{1,6}) to \d+\))? (?P<moment>before|after) execute"
            r"(?:\((?P<late>\d{1,6}) to \d+\))?:(?P<words>(?:[ ,]*(?:0x[0-9a-f]+|\d+)\b)*)",
            _arguments,
        ),
        (r"\[Dump\]\[Exception\] begin to load (.*?), index:(\d{1,6})", _loading),
        (r"exception info dump args data, addr:(\w+); size:(\d{1,20})", _loaded),
        (r"(?:dump exception to file, file:|The exception dump file path is) (\S+)", _first("dump_file", str)),
        (r"\[Dump\]\[Exception\w*\] ?(.*(?:D2H failed|address maybe invalid).*)", _first("dump_failure", str)),
        (r"(Dump exception \w+ .{0,80}failed)", _first("dump_failure", str)),
        (r"Error PC information.*fixedPCOffset=(0x[0-9a-f]+)", _first("printed_offset")),
        (r"\[Symbolize\] Group.* source=([^\s:]+):(\d{1,9})", _symbolized),
    )
]
