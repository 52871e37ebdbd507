"""Test a device against answers computed on the host, which catches an error that repeats too.

Every kernel takes `(data, other, seed, mask, flip)`, and thread `i` owns one word of `data`, or two for `float64`:

    fill      data[i] = pattern(i) = (mix(i + seed) & mask) ^ flip
    verify    where data[i] != pattern(i): other[0] counts, other[1] gathers the bits, and pairs of (i, data[i]) follow
    integer, float32, float64   `ROUNDS` steps from the inputs of lane `i % LANES`, as the functions below do them
    shared    data[i] = mix(i ^ (GROUP - 1)), handed over through the group's shared memory
    matrix    each warp multiplies the two 16 x 16 float16 matrices in `other` on the matrix units
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstfault.hardware.workbench import GROUP, DeviceFailed, Memory, Words, Workbench
from firstfault.model.cause import Cause
from firstfault.model.fault import Fault
from firstfault.model.machine import KnownAnswer, WrongWord

ROUNDS, LANES, REPORTED = 32, 1 << 14, 16  # the kernels hold the same numbers
MEMORY = "memory"

_ALL = 0xFFFFFFFF
_PATTERNS = ((0, 0), (0, _ALL), (0, 0xAAAAAAAA), (0, 0x55555555), (_ALL, 0), (_ALL, _ALL))  # mask, flip
_CHUNK = 1 << 25  # words in one allocation, and one launch: far too short for a watchdog
_THREADS = 1 << 20  # enough to reach every multiprocessor many times
_WARP, _TILE = 32, 16


def run_tests(bench: Workbench, memory_bytes: int) -> Iterator[KnownAnswer]:
    results, inputs = bench.allocate(2 * _THREADS), bench.allocate(2 * REPORTED + _TILE * _TILE)
    yield (copied := _copies(results))
    if copied.wrong:
        return  # every other answer comes back the same way
    for kernel, answer in _ARITHMETIC.items():
        if kernel in bench.kernels:
            yield _arithmetic(bench, kernel, answer(), results, inputs)
    if "matrix" in bench.kernels:
        yield _matrix(bench, results, inputs)
    yield _memory(bench, memory_bytes, report=inputs)


def mix(words: Words) -> Words:
    """Hash an index bijectively, so that no two words of the memory hold the same value."""
    product = words * np.uint32(2654435761)
    return np.asarray(product ^ (product >> np.uint32(15)))


def _pattern(indices: Words, seed: int, mask: int, flip: int) -> Words:
    return np.asarray((mix(indices + np.uint32(seed)) & np.uint32(mask)) ^ np.uint32(flip))


def _copies(memory: Memory) -> KnownAnswer:
    sent = mix(np.arange(2 * _THREADS, dtype=np.uint32))
    memory.write(sent)
    return _compared("copies", sent, memory)


def _memory(bench: Workbench, size: int, report: Memory) -> KnownAnswer:
    """All of it is written before any is read, so that two addresses which share a cell are found."""
    words = max(size // 4 // GROUP, 1) * GROUP
    chunks = [(start, min(_CHUNK, words - start)) for start in range(0, words, _CHUNK)]
    memories = [bench.allocate(count) for _, count in chunks]
    answer = KnownAnswer(name=MEMORY, bytes=4 * words)
    for mask, flip in _PATTERNS:
        for (start, count), memory in zip(chunks, memories, strict=True):
            bench.launch("fill", count, memory, report, start & _ALL, mask, flip)
        for (start, count), memory in zip(chunks, memories, strict=True):
            wrong, bits, found = _verify(bench, memory, report, count, (start & _ALL, mask, flip))
            answer.wrong, answer.bits = answer.wrong + wrong, sorted({*answer.bits, *_bits(bits)})
            for word in found[: REPORTED - len(answer.words)]:
                word.offset += 4 * start
                answer.words.append(word)
    if not answer.wrong:
        _prove_that_it_can_fail(bench, memories[0], report, chunks[0][1])
    return answer


def _verify(
    bench: Workbench, memory: Memory, report: Memory, count: int, pattern: tuple[int, int, int]
) -> tuple[int, int, list[WrongWord]]:
    report.write(np.zeros(2, np.uint32))
    bench.launch("verify", count, memory, report, *pattern)
    told = report.read(2 + 2 * REPORTED)
    indices, actual = told[2:].reshape(-1, 2)[: told[0]].T
    expected = _pattern(indices, *pattern)
    found = [_wrong_word(memory, indices[at], expected[at], actual[at]) for at in indices.argsort()]
    return int(told[0]), int(told[1]), found


def _prove_that_it_can_fail(bench: Workbench, memory: Memory, report: Memory, count: int) -> None:
    """The device checks its own memory, so plant one wrong bit and see that exactly that one is found."""
    pattern, index, bit = (0, *_PATTERNS[-1]), count // 3, 21
    memory.write(_pattern(np.array([index], np.uint32), *pattern) ^ np.uint32(1 << bit), at=index)
    wrong, _, found = _verify(bench, memory, report, count, pattern)
    if wrong != 1 or (found[0].offset, found[0].bits) != (4 * index, [bit]):
        summary = "its check of its own memory did not find the one wrong bit that was planted"
        raise DeviceFailed(Fault(cause=Cause.WRONG_RESULT, summary=summary))


def _arithmetic(bench: Workbench, kernel: str, expected: Words, results: Memory, inputs: Memory) -> KnownAnswer:
    results.write(~expected)  # a kernel that does nothing must not pass
    bench.launch(kernel, _THREADS, results, inputs, 0, 0, 0)
    return _compared(kernel, expected, results)


def _integers() -> Words:
    x = np.arange(LANES, dtype=np.uint32)
    for _ in range(ROUNDS):
        x = mix(x) + x // (mix(x + np.uint32(1)) >> np.uint32(20) | np.uint32(1)) + np.uint32(1)
    return np.tile(x, _THREADS // LANES)


def _floats(kind: Any) -> Words:
    """Each step rounds twice, and a wrong bit in any of them grows until it shows."""
    lanes = np.arange(LANES, dtype=np.uint32)
    x, factor = ((mix(lanes + np.uint32(salt)) >> np.uint32(9)).astype(kind) * kind(2**-23) for salt in (1, LANES + 1))
    factor += kind(1)
    for _ in range(ROUNDS):
        x = x * factor + factor
        x -= np.floor(x)
    words: Words = np.tile(x, _THREADS // LANES).view(np.uint32)
    return words


def _shared() -> Words:
    return mix(np.arange(_THREADS, dtype=np.uint32) ^ np.uint32(GROUP - 1))


def _matrix(bench: Workbench, results: Memory, inputs: Memory) -> KnownAnswer:
    # Whole numbers this small multiply and add exactly, in any order.
    numbers = (mix(np.arange(2 * _TILE * _TILE, dtype=np.uint32)) >> np.uint32(22)).astype(np.int32) - 512
    left, right = numbers.reshape(2, _TILE, _TILE)
    warps = 2 * _THREADS // (_TILE * _TILE)
    expected = np.tile((left @ right).astype(np.float32).ravel(), warps).view(np.uint32)
    inputs.write(numbers.astype(np.float16).view(np.uint32))
    results.write(~expected)
    bench.launch("matrix", warps * _WARP, results, inputs, 0, 0, 0)
    return _compared("matrix", expected, results)


def _compared(name: str, expected: Words, memory: Memory) -> KnownAnswer:
    actual = memory.read(len(expected))
    wrong = np.flatnonzero(expected != actual)
    return KnownAnswer(
        name=name,
        bytes=expected.nbytes,
        wrong=len(wrong),
        bits=_bits(int(np.bitwise_or.reduce(expected ^ actual))),
        words=[_wrong_word(memory, index, expected[index], actual[index]) for index in wrong[:REPORTED]],
    )


def _wrong_word(memory: Memory, index: Any, expected: Any, actual: Any) -> WrongWord:
    offset = 4 * int(index)
    address = None if memory.address is None else memory.address + offset
    bits = _bits(int(expected ^ actual))
    return WrongWord(offset=offset, address=address, expected=int(expected), actual=int(actual), bits=bits)


def _bits(word: int) -> list[int]:
    return [bit for bit in range(32) if word >> bit & 1]


_ARITHMETIC: dict[str, Callable[[], NDArray[np.uint32]]] = {
    "integer": _integers,
    "float32": lambda: _floats(np.float32),
    "float64": lambda: _floats(np.float64),
    "shared": _shared,
}
