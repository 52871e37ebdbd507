"""Small pyopencl programs: `scenarios.py NAME,... [innocent]`. Each faulty one has a twin that must stay silent."""

import contextlib
import ctypes
import faulthandler
import os
import signal
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pyopencl as cl

SOURCE = """\
__kernel void put(__global int *out, long at) { out[at + get_global_id(0)] = 7; }
__kernel void get(__global const int *in, long at, __global int *out) { out[0] = in[at]; }
__kernel void add(__global const int *in, __global int *out) { out[get_global_id(0)] += in[get_global_id(0)]; }
__kernel void stage(__global int *out, __local int *tile) { tile[0] = 1; barrier(CLK_LOCAL_MEM_FENCE); *out = *tile; }
__kernel void spin(__global volatile int *flag, long turns) { for (long i = 0; i < turns && *flag != 5; i++) {} }
__kernel void widen(__global float4 *v) { v[get_global_id(0)] *= 2; }
__kernel void logarithm(__global const float *in, __global float *out) { *out = log(*in); }
__kernel void twice(__global const float *in, __global float *out) { *out = 2 * *in; }
__kernel void floored(__global const float *in, __global float *out) { *out = fmax(*in, -9.0f); }
__kernel void shift(__global int *v, int waits)
{
    __local int tile[8];
    int i = get_local_id(0);
    tile[i] = v[i];
    if (waits) barrier(CLK_LOCAL_MEM_FENCE);
    v[i] = tile[(i + 1) % 8];
}
"""
FAR = 1 << 38
flags = cl.mem_flags
faulty = "innocent" not in sys.argv
warnings.simplefilter("ignore")
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
device = queue.device
kernels = {kernel.function_name: kernel for kernel in cl.Program(context, SOURCE).build().all_kernels()}


def launch(name, *arguments, size=1, group=1, on=queue, **options):
    arguments = [np.int64(value) if isinstance(value, int) else value for value in arguments]
    return kernels[name](on, (size,), (group,), *arguments, **options)


def upload(values, dtype=np.int32):
    return cl.Buffer(context, flags.COPY_HOST_PTR, hostbuf=np.array(values, dtype))


def download(buffer, dtype=np.int32):
    values = np.empty(buffer.size, np.uint8)
    cl.enqueue_copy(queue, values, buffer)
    return values.view(dtype)


def empty(count=1000):
    return cl.Buffer(context, flags.READ_WRITE, 4 * count)


def wild(wait=queue.finish):
    data = upload(range(10))
    launch("put", data, 0)
    launch("add", data, data)
    launch("put", data, FAR if faulty else 1)  # wild
    launch("put", data, 2)
    launch("add", data, data)
    wait()


def wild_then_read():
    spare = empty()
    wild(lambda: download(spare))


def wild_then_work():
    def go_on():
        queue.flush()
        time.sleep(1)
        launch("add", empty(), empty()).wait()

    wild(go_on)


def wild_with_a_handler():
    launch("put", empty(), 0).wait()
    faulthandler.enable()
    time.sleep(0.01)  # a launch looks for new handlers at most once a millisecond
    launch("spin", upload([0]), 1).wait()
    wild()


def wild_after_many():
    data = empty()
    for _ in range(9000):
        launch("put", data, 0)
    wild()


def host_crash():
    launch("spin", upload([0]), 2**62)
    ctypes.string_at(8)


def unhandled_crash():
    """No handler runs, as after most overflows of a kernel's stack."""
    data, gate = empty(), cl.UserEvent(context)
    launch("add", data, data).wait()
    crash = launch("put", data, FAR, wait_for=[gate])
    signal.signal(signal.SIGSEGV, signal.SIG_DFL)
    gate.set_status(cl.command_execution_status.COMPLETE)
    crash.wait()


def hang():
    data = upload([0])
    launch("put", data, 0)
    launch("spin", data, 2**62 if faulty else 1).wait()


def large_group():
    data = empty()
    for group in [2 * device.max_work_group_size] + ([] if faulty else [1]):
        with contextlib.suppress(cl.Error):
            launch("put", data, 0, size=group, group=group)
    queue.finish()


def uneven_group():
    with contextlib.suppress(cl.Error):
        launch("put", empty(), 0, size=10, group=4)


def much_local_memory():
    with contextlib.suppress(cl.Error):
        launch("stage", empty(), cl.LocalMemory(device.local_mem_size * 8 if faulty else 64)).wait()


def unset_argument():
    with contextlib.suppress(cl.Error):
        kernels["put"].set_arg(0, data := empty())
        kernels["put"].set_arg(1, np.int32(0))
    with contextlib.suppress(cl.Error):
        cl.enqueue_nd_range_kernel(queue, kernels["put"], (1,), (1,))
    download(data)


def bad_build():
    with contextlib.nullcontext() if faulty else contextlib.suppress(cl.Error):
        cl.Program(context, "__kernel void k(__global int *v)\n{\n    v[0] = missing;\n}").build()
    launch("put", empty(), 0).wait()


def huge_buffer():
    with contextlib.nullcontext() if faulty else contextlib.suppress(cl.Error):
        empty(1 << 40)
    launch("put", empty(), 0).wait()


def released():
    data = empty()
    kernels["put"].set_args(data, np.int64(0))
    if faulty:
        data.release()
    cl.enqueue_nd_range_kernel(queue, kernels["put"], (1,), (1,)).wait()


def overrun():
    data = empty()  # overrun's buffer
    launch("put", data, 0)
    launch("put", data, 998 if faulty else 997, size=3)  # overrun
    launch("add", data, data).wait()


def long_overrun():
    launch("put", empty(), 0, size=1500).wait()


def underrun():
    launch("put", empty(), -2).wait()
    os._exit(0)


def stray_read():
    launch("get", upload(range(1024)), 1030 if faulty else 1023, empty()).wait()


def host_overrun():
    data = empty()
    view, _ = cl.enqueue_map_buffer(queue, data, cl.map_flags.WRITE, 0, (1000,), np.int32)
    ctypes.memset(view.ctypes.data, 0, 4004)
    view.base.release(queue)
    launch("put", data, 0).wait()


def two_queues():
    data, gate, other = empty(), cl.UserEvent(context), cl.CommandQueue(context)
    events = [launch("put", data, 1000, wait_for=[gate]), launch("add", empty(), data, on=other, wait_for=[gate])]
    gate.set_status(cl.command_execution_status.COMPLETE)
    cl.wait_for_events(events)


def awkward():
    """Correct uses that guards have been known to break. What it prints must not depend on them."""
    step = device.mem_base_addr_align // 8
    whole = upload(range(step))
    part = whole.get_sub_region(step, step)
    launch("put", part, step // 4 - 1)
    launch("add", part, part, size=2)
    print(download(whole)[[0, step // 4 + 1, step // 2 - 1]], whole.flags, part.flags & 56, whole.size, part.offset)
    print(whole.associated_memobject, whole.offset, part.associated_memobject == whole)
    with contextlib.suppress(cl.Error):
        if device.type == cl.device_type.CPU:  # NVIDIA's driver doesn't check
            print("accepted", whole.get_sub_region(3 * step, 2 * step))
    del whole
    print(download(part)[:2], part.associated_memobject.size)

    gate, data = cl.UserEvent(context), upload([1, 2, 3])
    done = launch("put", data, 1, wait_for=[gate])
    gate.set_status(cl.command_execution_status.COMPLETE)
    print(done.wait(), done.command_type, download(data))

    source, target = upload(range(16)), upload([0] * 16)
    rectangle = {"region": (8, 2), "src_pitches": (16,), "dst_pitches": (16,)}
    cl.enqueue_copy(queue, target, source, src_origin=(4, 1), dst_origin=(8, 2), **rectangle)
    print(download(target))

    vectors = upload(range(12), np.float32)
    launch("widen", vectors, size=3)
    view, _ = cl.enqueue_map_buffer(queue, vectors, cl.map_flags.READ, 0, (12,), np.float32)
    odd = upload([1, 2, 3], np.uint8)
    print(view, download(odd, np.uint8), cl.Program(context, SOURCE).build().get_build_info(device, 0x1182))


def own_memory():
    launch("put", cl.Buffer(context, flags.USE_HOST_PTR, hostbuf=np.zeros(4, np.int32)), 0).wait()


def fresh():
    print(download(empty(2)))


def unwritten():
    data = empty(8)
    launch("put", data, 0, size=4 if faulty else 8)
    launch("add", upload(range(8)), data, size=8)
    download(data)


def race():
    launch("shift", upload(range(8)), np.int32(not faulty), size=8, group=8).wait()


def forgetful():
    """Its result depends on what the launch before it left in local memory."""
    source = "__kernel void recall(__global int *out, volatile __local int *kept) { *out = *kept; *kept = ~*out; }"
    kernels["recall"] = cl.Kernel(cl.Program(context, source).build(), "recall")
    launch("recall", upload([0]), cl.LocalMemory(4)).wait()


def aliased():
    step = device.mem_base_addr_align // 8
    whole = upload(range(step))
    launch("add", whole, whole.get_sub_region(step, step), size=2)
    print(download(whole)[step // 4 :][:2])


def not_finite():
    value, logarithm, result = upload([-0.5], np.float32), empty(1), empty(1)
    launch("twice", value, doubled := empty(1))
    launch("logarithm", doubled, logarithm)  # not finite
    launch("twice" if faulty else "floored", logarithm, result)
    print(download(result, np.float32))


def given_nan():
    launch("twice", upload([np.nan], np.float32), result := empty(1))
    print(download(result, np.float32))


def with_header():
    header = Path("headers/inner/step.h")
    header.parent.mkdir(parents=True)
    header.write_text('#include "size.h"\n#define STEP (SIZE + EXTRA)\n')
    header.with_name("size.h").write_text("#define SIZE 40\n")
    source = """#include "inner/step.h"
    typedef struct { int a; float b; } Pair;
    __kernel void mixed(__global int *out, Pair pair, __local int *tile, __global int *none)
    { *tile = STEP; out[get_global_id(0)] = *tile + pair.a + (int)pair.b + (none == 0); }"""
    kernels["mixed"] = cl.Kernel(cl.Program(context, source).build("-I headers -D EXTRA=2"), "mixed")
    pair = np.array((100, 1000), [("a", np.int32), ("b", np.float32)])[()]
    hidden = cl.Buffer(context, flags.COPY_HOST_PTR | flags.HOST_NO_ACCESS, hostbuf=np.arange(3, dtype=np.int32))
    launch("mixed", hidden, pair, cl.LocalMemory(4), None, global_offset=(1,)).wait()


def overtakes():
    middle, out, gate, other = upload([1]), upload([0]), cl.UserEvent(context), cl.CommandQueue(context)
    written = launch("put", middle, 0, wait_for=[gate])
    read = launch("add", middle, out, on=other, wait_for=[] if faulty else [written])
    if faulty:
        read.wait()
    gate.set_status(cl.command_execution_status.COMPLETE)
    queue.finish()
    other.finish()
    sys.exit(int(download(out)[0] != 7))


for name in sys.argv[1].split(","):
    globals()[name]()
