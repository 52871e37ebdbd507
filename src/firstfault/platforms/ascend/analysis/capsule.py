"""Write a single-operator reproducer: a capsule with the kernel, its data, and a case for msaicerr."""

import hashlib
import itertools
import json
import re
import shlex
import shutil
import tempfile
from pathlib import Path

from platformdirs import user_state_path

from firstfault.capsules.format import Capsule, CapturedBuffer
from firstfault.capsules.request import DEFAULT_LIMIT
from firstfault.model.fault import Reproducer, Step
from firstfault.model.wording import rounded_size
from firstfault.platforms.ascend.analysis import arguments, tensors
from firstfault.platforms.ascend.analysis.inquiry import Inquiry
from firstfault.platforms.ascend.files.dump import Dump, DumpedTensor, numpy_dtype
from firstfault.storage.inventory import remove_if_untouched, write_inventory
from firstfault.storage.private import make_private, make_private_folder

CASE = "test_single_op.py"
_KERNEL_FILES = {"bin_path": (".o", "_host.o"), "json_path": (".json",), "cce_file": (".cce",)}
_PASSED = ("input", "output", "workspace")
_LONGEST_STEM = 100
# Names and numbers from the logs stay in case.json, so that none of them becomes code.
_CASE_SOURCE = '''\
"""Runs the failed kernel alone. Needs an Ascend device, CANN, and msaicerr's folder on PYTHONPATH."""

import itertools
import json
import os

from ms_interface.single_op_test_frame.single_op_case import SingleOpCase

os.chdir(os.path.dirname(os.path.abspath(__file__)))
with open("case.json", encoding="utf-8") as file:
    config = json.load(file)
config["compile_temp_dir"] = os.path.abspath(config["compile_temp_dir"])
os.makedirs(config["compile_temp_dir"], exist_ok=True)
SingleOpCase.run(config, "single_op")
'''


def write(inquiry: Inquiry, dump: Dump) -> None:
    """Into the user's state folder, since the input may be read-only and is not ours to add to."""
    kernel_files = {key: _kernel_file(inquiry, suffixes) for key, suffixes in _KERNEL_FILES.items()}
    if lacking := _lacking(inquiry, dump, kernel_files):
        inquiry.lacks("a single-operator reproducer", lacking)
        return
    stem = re.sub(r"[^\w-]", "_", inquiry.incident.kernel or "kernel", flags=re.ASCII)[:_LONGEST_STEM]
    identity = hashlib.sha256(ascii((dump.path.name, dump.path.stat().st_size, stem)).encode()).hexdigest()[:8]
    folder = user_state_path("firstfault") / "capsules" / f"{stem[:40]}-{identity}"
    try:
        make_private_folder(folder.parent.parent)
        make_private_folder(folder.parent)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch) / "capsule"
            make_private_folder(draft)
            _fill(draft, stem, inquiry, dump, kernel_files)
            for path in draft.iterdir():
                make_private(path)
            # The same dump may have been explained before, and its capsule edited since.
            others = (folder.with_name(f"{folder.name}-{number}") for number in itertools.count(2))
            folder = draft.rename(next(filter(remove_if_untouched, itertools.chain([folder], others))))
            write_inventory(folder)
    except OSError as error:
        inquiry.lacks("a single-operator reproducer", f"cannot write {folder}: {error.strerror}; set XDG_STATE_HOME")
        return
    inquiry.event.reproducer = Reproducer(str(folder))
    advice = "Run the kernel alone on an Ascend device, with msaicerr's folder on PYTHONPATH:"
    inquiry.event.next_steps.append(Step(advice, f"python3 {shlex.quote(str(folder / CASE))}"))


def _kernel_file(inquiry: Inquiry, suffixes: tuple[str, ...]) -> Path | None:
    return next(filter(None, map(inquiry.kernel_file, suffixes)), None)


def _lacking(inquiry: Inquiry, dump: Dump, kernel_files: dict[str, Path | None]) -> str | None:
    if not kernel_files["bin_path"] or not kernel_files["json_path"]:
        return "give the kernel's .o and .json, which are written beside the dump"
    if inquiry.incident.pointer_lists:
        return "the kernel takes a list of tensors; run msaicerr on the machine that failed"
    if (size := sum(len(tensor.span) for tensor in dump.having(*_PASSED))) > DEFAULT_LIMIT:
        return (
            f"its tensors take {rounded_size(size)}, and a capsule at most {rounded_size(DEFAULT_LIMIT)}; run msaicerr"
        )
    return None


def _fill(folder: Path, stem: str, inquiry: Inquiry, dump: Dump, kernel_files: dict[str, Path | None]) -> None:
    incident = inquiry.incident
    copies = {key: _copied(path, folder) for key, path in kernel_files.items()}
    (folder / "tiling.bin").write_bytes(arguments.tiling(inquiry))
    buffers = _buffers(inquiry, dump, stem, folder)
    blocks = incident.block_dim or (inquiry.meta.block_dim if inquiry.meta else -1)
    config: dict[str, object] = {
        "bin_path": copies["bin_path"],
        "json_path": copies["json_path"],
        # Given a CCE file, the runner executes the command in its last comment and tests what that builds.
        "cce_file": "",
        "tiling_data": "tiling.bin",
        "tiling_key": incident.tiling_key or 0,
        "block_dim": blocks,
        # The runner passes each of bin_file_list to the kernel, in order, and then ignores these three.
        "input_file_list": [],
        "output_file_list": [],
        "workspace_file_list": [],
        "bin_file_list": [buffer.file for buffer in buffers],
        "kernel_name": incident.kernel,
        "device_id": 0,
        "sub_ptr_addrs": {},
        "ffts_addrs_num": incident.first_argument,
        "workspace": 0,
        "compile_temp_dir": "build",
    }
    (folder / "case.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
    (folder / CASE).write_text(_CASE_SOURCE, encoding="utf-8")
    Capsule(
        path=folder,
        kind="ascend",
        kernel=incident.kernel or stem,
        device=inquiry.fault.device_name,
        grid=(blocks, 1, 1) if blocks > 0 else None,
        arguments=inquiry.fault.launch.arguments if inquiry.fault.launch else [],
        buffers=buffers,
        missing=["the contents before the launch: Ascend dumps its tensors after the fault"],
        fault=inquiry.fault,
        how_to_run=f"Run `python3 {CASE}` on an Ascend device, with msaicerr's folder on PYTHONPATH.",
    ).seal()


def _buffers(inquiry: Inquiry, dump: Dump, stem: str, folder: Path) -> list[CapturedBuffer]:
    """In the order of the kernel's arguments."""
    buffers = [_saved(tensor, stem, folder) for tensor in dump.having(*_PASSED)]
    incident, placed = inquiry.incident, tensors.by_argument(inquiry)
    base = inquiry.core.registers.get("para base") if inquiry.core else None
    words = incident.before or incident.after
    if base is None or len(buffers) != len(placed) or not placed:
        return buffers
    # A small input, such as an axis, travels among the arguments and is not dumped.
    block = b"".join((words[at] % 2**64).to_bytes(8, "little") for at in sorted(words))
    for at in range(incident.first_argument, min(max(placed), len(words))):
        if at not in placed and 0 <= (start := words.get(at, 0) - base) < len(block):
            inline = CapturedBuffer(name=f"argument {at}", file=f"{stem}.argument.{at}.bin", size=len(block) - start)
            (folder / inline.file).write_bytes(block[start:])
            buffers.insert(at - incident.first_argument, inline)
    return buffers


def _copied(path: Path | None, folder: Path) -> str | None:
    return shutil.copyfile(path, folder / path.name).name if path else None


def _saved(tensor: DumpedTensor, stem: str, folder: Path) -> CapturedBuffer:
    """In the layout that the kernel reads, with every byte that was dumped."""
    file = f"{stem}.{tensor.role}.{tensor.index}.bin"
    tensor.raw().tofile(folder / file)
    dtype = numpy_dtype(tensor.dtype)
    return CapturedBuffer(
        name=tensor.label, file=file, size=len(tensor.span), dtype=None if dtype is None else dtype.name
    )
