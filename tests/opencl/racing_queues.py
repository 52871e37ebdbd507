"""OpenCL programs whose results do not matter. Usage: racing_queues.py NAME [ok], where `ok` leaves the race out."""

import sys

import numpy as np
import pyopencl as cl

OK, N = "ok" in sys.argv, 4096
context = cl.create_some_context(interactive=False)
one, other = cl.CommandQueue(context), cl.CommandQueue(context)
unordered = cl.CommandQueue(context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
source = """
kernel void bump(global int *data, int offset) { data[offset + get_global_id(0)] += 1; }
kernel void twice(global const int *from, global int *to) { to[get_global_id(0)] = 2 * from[get_global_id(0)] + 1; }
kernel void loose(global int *from, global int *to) { to[get_global_id(0)] = from[get_global_id(0)] + 7; }
"""
kernels = {kernel.function_name: kernel for kernel in cl.Program(context, source).build().all_kernels()}
host = np.zeros(N, np.int32)
a, b, c = (cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=host) for _ in range(3))


def bump(queue, offset=0, count=N, **options):
    return kernels["bump"](queue, (count,), None, a, np.int32(offset), **options)


def twice(queue, **options):
    return kernels["twice"](queue, (N,), None, a, b, **options)


def queues():
    done = bump(one)
    twice(other, wait_for=[done] * OK)


def out_of_order():
    bump(unordered)
    if OK:
        cl.enqueue_barrier(unordered)
    twice(unordered)


def read_back():
    done = bump(one)
    marker = cl.enqueue_marker(other, wait_for=[done] * OK)
    cl.enqueue_copy(unordered, host, a, is_blocking=False, wait_for=[marker]).wait()


def mapped():
    done = bump(one)
    view, _ = cl.enqueue_map_buffer(other, a, cl.map_flags.READ, 0, N, np.int32, wait_for=[done] * OK)
    view.base.release()


def source_changed():
    sent = cl.enqueue_copy(one, a, host, is_blocking=False)
    while OK and sent.command_execution_status != cl.command_execution_status.COMPLETE:
        one.flush()
    host[:] = 5
    sent.wait()


def two_readers():
    kernels["loose"](one, (N,), None, a, b)
    kernels["loose"](other, (N,), None, a, c)


def two_halves():
    bump(one, 0, N // 2)
    bump(other, N // 2, N // 2)


def gated():
    gate = cl.UserEvent(context)
    done = bump(one)
    twice(other, wait_for=[gate])
    done.wait()
    gate.set_status(cl.command_execution_status.COMPLETE)


for name in sys.argv[1].split(","):
    globals()[name]()
    for queue in (one, other, unordered):
        queue.finish()
