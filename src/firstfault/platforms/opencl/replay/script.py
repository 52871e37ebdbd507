#!/usr/bin/env python3
"""Runs the one OpenCL launch that capsule.json describes. Needs only `pip install pyopencl` and a driver.

python3 replay.py [--device NAME] [--repeat N] [--out FOLDER] [--options=-cl-opt-disable]
oclgrind --data-races --uninitialized python3 replay.py
"""

import argparse
import json
import os
import sys
import time
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

FILL_LOCAL = """__kernel void fill(volatile __local uint *words, uint count, uint value)
{ for (uint at = 0; at < count; at++) words[at] = value; }"""


def all_devices() -> dict[str, Any]:
    devices = []
    for platform in cl.get_platforms():
        try:
            devices += platform.get_devices()
        except cl.Error:  # a driver with no device
            continue
    return {f"opencl:{n}": device for n, device in enumerate(devices)}


@cache
def open_queue(wanted: str | None, original: str | None) -> Any:
    named = all_devices()
    devices = list(named.values())
    if wanted is None:
        devices.sort(key=lambda device: (device.name != original, device.type != cl.device_type.GPU))
    elif key := next((key for key in named if wanted in (key, key.removeprefix("opencl:"))), None):
        devices = [named[key]]
    else:
        kinds = {"cpu": cl.device_type.CPU, "gpu": cl.device_type.GPU}
        text = wanted.lower()
        devices = [d for d in devices if d.type == kinds.get(text) or text in f"{d.name} {d.platform.name}".lower()]
    if not devices:
        listed = "; ".join(f"{key} is {device.name}" for key, device in named.items()) or "there are none"
        sys.exit(f"no OpenCL device matches {wanted or 'the capsule'}: {listed}")
    return cl.CommandQueue(cl.Context(devices[:1]))


@cache
def build(queue: Any, code: bytes, is_source: bool, options: str) -> Any:
    warnings.simplefilter("ignore", cl.CompilerWarning)
    if is_source:
        return cl.Program(queue.context, code.decode("utf-8", "replace")).build([options, "-I include"])
    return cl.Program(queue.context, [queue.device], [code]).build([options])


def fill_local_memory(queue: Any, word: int) -> None:
    """Devices do not clear local memory between launches, so the next one finds this there."""
    size, groups = queue.device.local_mem_size // 1024 * 1024 - 1024, 8 * queue.device.max_compute_units
    fill: Any = cl.Kernel(build(queue, FILL_LOCAL.encode(), True, ""), "fill")
    fill(queue, (groups,), (1,), cl.LocalMemory(size), np.uint32(size // 4), np.uint32(word))


def upload(queue: Any, buffer: Any, description: dict[str, Any], fill: int | None) -> None:
    data = np.fromfile(description["file"], np.uint8)
    if fill is not None:
        for start, end in description["unwritten"] or []:
            data[start:end].view("<u4")[:] = fill
    # A checker must see which bytes the program had never written.
    gaps = (description["unwritten"] or []) if "Oclgrind" in queue.device.name else []
    edges = [0, *(edge for gap in gaps for edge in gap), len(data)]
    for start, end in zip(edges[::2], edges[1::2]):  # noqa: B905  (for older Pythons)
        if start < end:
            cl.enqueue_copy(queue, buffer, data[start:end], dst_offset=start)


def argument_for(given: dict[str, Any], buffers: list[Any]) -> Any:
    if "buffer" in given:
        buffer = buffers[given["buffer"]]
        return buffer if given["size"] == buffer.size else buffer.get_sub_region(given["offset"], given["size"])
    if "local" in given:
        return cl.LocalMemory(given["local"])
    return bytes.fromhex(given["bytes"]) if "bytes" in given else None


def save_and_check(queue: Any, buffer: Any, description: dict[str, Any], folder: Path | None) -> bool:
    """Return whether the buffer holds what it should, where the capsule says."""
    cl.enqueue_copy(queue, result := np.empty(buffer.size, np.uint8), buffer)
    if folder:
        (folder / description["file"]).parent.mkdir(parents=True, exist_ok=True)
        result.tofile(folder / description["file"])
    if folder or not description.get("expected"):
        return True
    dtype = np.dtype(description["dtype"] or "uint8")
    actual, expected = result.view(dtype), np.fromfile(description["expected"], dtype)
    rtol = np.finfo(dtype).eps ** 0.6 if dtype.kind == "f" else None
    wrong = np.flatnonzero(~np.isclose(actual, expected, rtol, equal_nan=True) if rtol else actual != expected)
    for at in wrong[:1]:
        first = f"[{at}] is {actual[at]}, and should be {expected[at]}"
        print(f"WRONG: {wrong.size} of {actual.size} values of {description['name']}: {first}")
    return not wrong.size


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("capsule", nargs="?", type=Path, default=Path(__file__).parent)
    parser.add_argument("--list", action="store_true", help="list the devices")
    parser.add_argument("--device", help="a number, cpu, gpu, or part of a device's or a platform's name")
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--out", type=os.path.abspath, help="save each run's buffers in a numbered folder here")
    parser.add_argument("--options", default="", help="more build options")
    parser.add_argument("--unwritten", type=int, metavar="WORD", help="the value of words that nothing had written")
    parser.add_argument("--local", type=int, metavar="WORD", help="fill local memory with this first")
    return parser.parse_args(words)


def main(words: list[str]) -> int:
    options = parse(words)
    if options.list:
        print(*(f"{key} is {device.name}" for key, device in all_devices().items()), sep="\n")
        return 0
    os.chdir(options.capsule)
    capsule = json.loads(Path("capsule.json").read_bytes())
    launch = capsule["details"]
    if options.unwritten is None and any(each.get("expected") for each in capsule["buffers"]):
        options.unwritten = 0
    if options.local is not None:
        os.environ["POCL_MAX_PTHREAD_COUNT"] = "1"  # each of PoCL's threads has its own local memory

    queue = open_queue(options.device, capsule["device"])
    print("device:", queue.device.name, flush=True)
    buffers = [cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, each["size"]) for each in capsule["buffers"]]
    pairs = list(zip(buffers, capsule["buffers"]))  # noqa: B905
    is_source = "program.cl" in capsule["files"]
    code = Path("program.cl" if is_source else "program.bin").read_bytes()
    kernel = cl.Kernel(build(queue, code, is_source, f"{launch['options']} {options.options}"), capsule["kernel"])
    arguments = [argument_for(given, buffers) for given in launch["arguments"]]
    for index, argument in enumerate(arguments):
        kernel.set_arg(index, argument)

    wrong = 0
    for run in range(1, options.repeat + 1):
        for buffer, description in pairs:
            upload(queue, buffer, description, options.unwritten)
        if options.local is not None:
            fill_local_memory(queue, options.local)
        start = time.perf_counter()
        cl.enqueue_nd_range_kernel(queue, kernel, launch["global_size"], launch["local_size"], launch["offset"]).wait()
        seconds = time.perf_counter() - start
        folder = Path(options.out, str(run)) if options.out else None
        wrong += sum(not save_and_check(queue, buffer, description, folder) for buffer, description in pairs)
        print(f"run {run} finished in {seconds:.6f} s", flush=True)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
