"""Identify the failed operator: where its task ran, and its node in the graph."""

from firstfault.model.fault import Launch
from firstfault.model.wording import counted
from firstfault.platforms.ascend.aicore import pc
from firstfault.platforms.ascend.analysis.inquiry import DEBUG_LOG, Inquiry

_MOST_CORES_LISTED = 8
_VECTOR_CORES_PER_CORE = 2


def name(inquiry: Inquiry) -> None:
    """In graph mode the log may give only the node, and the graph then knows its kernel."""
    incident = inquiry.incident
    found = inquiry.bundle.node(incident.node)
    if found and found[1].kernel and (incident.kernel is None or incident.kernel.endswith(found[1].name)):
        incident.kernel = found[1].kernel
    inquiry.fault.kernel, inquiry.fault.operator = incident.kernel, incident.node or inquiry.fault.operator


def run(inquiry: Inquiry) -> None:
    incident, fault, core = inquiry.incident, inquiry.fault, inquiry.core
    if incident.device is not None:
        fault.device = incident.device
    elif fault.device is None and core:
        fault.device = core.chip
    if core and core.block is not None:
        fault.block = (core.block, 0, 0)
    if incident.block_dim:
        fault.launch = Launch(grid=(incident.block_dim, 1, 1))
    if parts := [*_cores(inquiry), *_task(inquiry)]:
        inquiry.note("task", ", ".join(parts))
    if incident.kernel is None:
        inquiry.lacks("the kernel's name", DEBUG_LOG)
    if found := inquiry.bundle.node(incident.node):
        graph, node = found
        sources = ", ".join(f"{name}:{index}" for name, index in filter(None, node.sources)) or "nothing"
        inquiry.note("graph", f"{node.name} is a {node.type} fed by {sources}, in {inquiry.bundle.name(graph.path)}")
    _list_files(inquiry)
    _check_block_count(inquiry)


def _cores(inquiry: Inquiry) -> list[str]:
    core = inquiry.core
    if core is None or core.core is None:
        return []
    numbers = list(dict.fromkeys((each.vector, each.core) for each in inquiry.incident.cores))
    own = [str(number) for vector, number in numbers if vector == core.vector]
    listed = " ".join(own[:_MOST_CORES_LISTED]) + (" ..." if len(own) > _MOST_CORES_LISTED else "")
    kind = "vector core" if core.vector else "AI Core"
    text = f"{kind} {listed}" if len(own) == 1 else f"{counted(len(own), kind)} ({listed})"
    if others := len(numbers) - len(own):
        text += " and " + counted(others, "AI Core" if core.vector else "vector core")
    if core.chip is not None:
        text += f" of chip {core.chip}" + ("" if core.die is None else f" die {core.die}")
    return [text]


def _task(inquiry: Inquiry) -> list[str]:
    incident, core = inquiry.incident, inquiry.core
    stream, task = core.concurrent_task if core and core.concurrent_task else (incident.stream, incident.task)
    named = {"stream": stream, "task": task, "flip": incident.flip or None, "tiling key": incident.tiling_key}
    parts = [f"{name} {value}" for name, value in named.items() if value is not None]
    if incident.node_type not in (None, incident.node):
        parts.append(f"type {incident.node_type}")
    if incident.block_dim:
        parts.append(counted(incident.block_dim, "block"))
    if core and (start := pc.start(core)) is not None:
        parts.append(f"code at {start:#x}")
    if core and "para base" in core.registers:
        parts.append(f"arguments at {core.registers['para base']:#x}")
    return parts + ([f"at {incident.when}"] if incident.when else [])


def _list_files(inquiry: Inquiry) -> None:
    paths = [path for suffix in (".o", ".json", ".cce") if (path := inquiry.kernel_file(suffix))]
    cores = inquiry.meta.variable("core_num") if inquiry.meta else None
    if paths:
        built = f"; built for {counted(cores, 'core')}" if cores else ""
        inquiry.note("kernel files", ", ".join(map(inquiry.bundle.name, paths)) + built)


def _check_block_count(inquiry: Inquiry) -> None:
    cores = inquiry.meta.variable("core_num") if inquiry.meta else None
    blocks = inquiry.incident.block_dim
    if cores and blocks and blocks > cores * _VECTOR_CORES_PER_CORE:
        inquiry.infer("blocks", f"{blocks:,} blocks were launched of a kernel built for {counted(cores, 'core')}")
