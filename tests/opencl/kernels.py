"""Programs for `diagnose`, each a fault of another kind: `kernels.py NAME [innocent]`."""

import sys

import numpy as np
import pyopencl as cl

SOURCE = """\
__kernel void clear(__global char *flags) { flags[get_global_id(0)] = 0; }
__kernel void pick(__global const long *index, __global const int *table, __global int *out)
{ out[get_global_id(0)] = table[index[get_global_id(0)]]; }
__kernel void mirror(__global long *out, int waits)
{
    volatile __local long tile[8];
    int i = get_local_id(0);
    tile[i] = 1L << 40;
    barrier(CLK_LOCAL_MEM_FENCE);
    tile[i] = i;
    if (waits) barrier(CLK_LOCAL_MEM_FENCE);
    out[i] = tile[7 - i];
}
__kernel void early(__global float *v, __local float *first, int n)
{
    int i = get_global_id(0);
    if (i < n) {
        if (get_local_id(0) == 0) first[0] = v[i];
        barrier(CLK_LOCAL_MEM_FENCE);
        v[i] = first[0] + 1;
    }
}
__kernel void limb(__global const int *top, __global int *out)
{
    int limbs[4];
    for (int j = 0; j < 4; j++) limbs[j] = out[1] + j;
    out[0] = limbs[top[0]];
}
__kernel void count(__global const int *in, __global int *out, int atomic)
{ if (atomic) atomic_inc(out + in[get_global_id(0)]); else out[in[get_global_id(0)]] += 1; }
__kernel void discard(__global int *out, volatile __local int *slots)
{ int i = get_local_id(0); slots[i < 4 ? i : 4] = i; barrier(CLK_LOCAL_MEM_FENCE); out[i] = slots[i % 4]; }
__kernel void stale(__global int *out, __local int *tile, int n)
{ int i = get_local_id(0); if (i < n) tile[i] = i; barrier(CLK_LOCAL_MEM_FENCE); out[i] = tile[7 - i] + 1; }
__kernel void unset(__global int *out, int n)
{ int a[8]; for (int j = 0; j < n; j++) a[j] = j; out[get_global_id(0)] = a[get_global_id(0)] + 1; }
__kernel void masked(__global const int *in, __global const int *mask, __global int *out)
{ int i = get_global_id(0); out[i] = in[i] * mask[i]; }
__kernel void by_driver(__global int *out, int faulty)
{
    int i = get_global_id(0);
    out[i] = 3 * i;
#if defined(POCL_DEVICE_ADDRESS_BITS)
    out[i] += faulty && i > 4;  // stands in for a miscompile
#endif
}
__kernel void chaos(__global float *v)
{ float x = v[get_global_id(0)]; for (int j = 0; j < 60; j++) x = sin(x * 97.3f) + x * 0.3f; v[get_global_id(0)] = x; }
"""
faulty = "innocent" not in sys.argv
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
kernels = {kernel.function_name: kernel for kernel in cl.Program(context, SOURCE).build().all_kernels()}


def launch(name, *arguments, size=8, group=8):
    arguments = [np.int32(value) if isinstance(value, int) else value for value in arguments]
    kernels[name](queue, (size,), (group,), *arguments).wait()


def upload(values, dtype=np.int32):
    return cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.array(values, dtype))


def empty(size=32):
    return cl.Buffer(context, cl.mem_flags.READ_WRITE, size)


def overrun_then_crash():
    launch("clear", empty(100), size=104 if faulty else 96)
    launch("pick", upload([1 << 40] * 8, np.int64), upload(range(8)), empty())


def race_then_crash():
    """The twin's race is in the table, and its crash comes from the host's indices."""
    launch("mirror", made := empty(64), 0)
    launch("pick", made if faulty else upload([1 << 40] * 8, np.int64), upload(range(8)) if faulty else made, empty())


def divergent():
    launch("early", upload(range(12 if faulty else 16), np.float32), cl.LocalMemory(4), 12 if faulty else 16, size=16)


def rare():
    for message in range(12):
        launch("limb", upload([4 if faulty and message == 5 else 3]), upload([0, message % 6]), size=1, group=1)


def lost_update():
    launch("count", upload([0, 1] * 4), upload([0, 0]), int(not faulty))


def harmless_race():
    launch("discard", empty(), cl.LocalMemory(32))
    sys.exit(faulty)


def stale_local():
    launch("stale", empty(), cl.LocalMemory(32), 6 if faulty else 8)


def unset_private():
    launch("unset", empty(), 6 if faulty else 8)


def masked_read():
    launch("masked", empty(), upload([2 * faulty] * 8), empty())


def miscompiled():
    launch("by_driver", empty(), int(faulty))
    sys.exit(1)


def chaotic():
    launch("chaos", upload(np.linspace(0.1, 1, 8), np.float32))
    sys.exit(1)


def far():
    launch("pick", upload([100_000 if faulty else 40] + [0] * 7, np.int64), upload(range(8)), empty())


def test_as_pytest_runs_it():
    overrun_then_crash()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
