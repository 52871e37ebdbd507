"""Decrypts 100 messages: `messages.py WHICH FAULT`.

WHICH messages come: the `same` one, a `few` in no order, `distinct` ones, or a few in `fresh` buffers.
FAULT is what happens to message 57: its kernel reads what another left in `local` memory, it gets another `key`, or
`none`.
"""

import os
import random
import sys

os.environ["POCL_MAX_PTHREAD_COUNT"] = "1"  # so that every work-group gets the same local memory

import numpy as np
import pyopencl as cl

SOURCE = """\
__kernel void stage(__local volatile uint *tile, uint value, __global uint *done) { *tile = value; *done = 1; }
__kernel void decrypt(__local volatile uint *tile, __global const uint *message, __global uint *text, uint key)
{
    int i = get_global_id(0);
    text[i] = (message[i] ^ key) * 2654435761u + (i == 9 && *tile == 0xBAD);
}
__kernel void keep_largest(__global const uint *message, __global uint *largest)
{
    largest[get_global_id(0)] = max(largest[get_global_id(0)], message[get_global_id(0)]);
}
__kernel void add_up(__global const uint *message, __global uint *sum) { sum[get_global_id(0)] += *message; }
"""
WORDS = 64
which, fault = sys.argv[1:3]
flags = cl.mem_flags
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
kernels = {kernel.function_name: kernel for kernel in cl.Program(context, SOURCE).build().all_kernels()}


def zeros():
    return cl.Buffer(context, flags.COPY_HOST_PTR, hostbuf=np.zeros(WORDS, np.uint32))


done, message, text, largest, total = (zeros() for _ in range(5))
tile, order, wrong = cl.LocalMemory(4), random.Random(0), 0
for number in range(100):
    seed = {"same": 0, "distinct": number}.get(which, order.randrange(5))
    words = np.random.default_rng(seed).integers(1 << 32, size=WORDS, dtype=np.uint32)
    key = np.uint32(7 + (fault == "key" and number == 57))
    if which == "fresh":  # with a tail that no kernel writes
        text = cl.Buffer(context, flags.COPY_HOST_PTR, hostbuf=np.frombuffer(os.urandom(8 * WORDS), np.uint32))
    cl.enqueue_copy(queue, message, words)
    kernels["stage"](queue, (1,), (1,), tile, np.uint32(0xBAD if fault == "local" and number == 57 else 0), done)
    kernels["decrypt"](queue, (WORDS,), (WORDS,), tile, message, text, key)  # @decrypt
    kernels["keep_largest"](queue, (WORDS,), None, message, largest)
    kernels["add_up"](queue, (WORDS,), None, message, total)
    cl.enqueue_copy(queue, result := np.empty(WORDS, np.uint32), text)
    wrong += not np.array_equal(result, (words ^ np.uint32(7)) * np.uint32(2654435761))
print(wrong, "wrong")
