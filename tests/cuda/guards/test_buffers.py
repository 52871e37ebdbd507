import pytest

SIZE = 4004
# A program with an index to fill in, a bad index and a good one; then the kernel and the offset to be named.
OVERRUNS = {
    "past the end": ("launch('put', buffer(), {})", 1001, 1000, "put", SIZE),
    "before the start": ("launch('put', buffer(), {})", -1, 0, "put", -4),
    "by arithmetic": ("launch('twice', buffer(), {})", 1001, 1000, "twice", SIZE),
    "in stream order": ("launch('put', buffer(through=cuda.cuMemAllocAsync), {})", 1001, 1000, "put", SIZE),
    "over its own guard": ("a, b = buffer(), buffer(); launch('put', a, {})", 2500, 0, "put", 10_000),
    "among innocents": (
        "a = buffer(); launch('idle', a, 0); launch('put', a, {}); launch('twice', a, 0)",
        *(1003, 3, "put", 4012),
    ),
    "long before the end": (
        "a = buffer(); launch('put', a, {}); b = buffer()\nfor _ in range(9000): launch('idle', b, 0)",
        *(1001, 0, "put", SIZE),
    ),
}
HIDDEN = """
    values, table, others = buffer(), buffer(2), [buffer() for _ in range({others})]
    write(table, values.to_bytes(8, "little"))
    launch("twice", values, 0)
    launch("through", table, {index})
    {more}
    launch("twice", values, 0)
"""


@pytest.mark.parametrize("name", OVERRUNS)
def test_an_overrun_is_pinned_on_its_launch(guarded, name):
    source, bad, good, kernel, offset = OVERRUNS[name]
    fault = guarded(source.format(bad)).fault
    assert fault.kernel == f"{kernel}(float*, int)"
    assert (fault.buffer.name, fault.buffer.size, fault.buffer.offset) == ("argument 0", SIZE, offset)
    assert (fault.buffer.reach, fault.launched_from.line, fault.buffer.allocated_from.line) == (4, 2, 2)
    assert guarded(source.format(good)).outcome == "clean"


@pytest.mark.parametrize(("others", "certainty"), [(0, "observed"), (100, "inferred")])
def test_a_write_through_a_stored_pointer_does_not_blame_the_buffers_next_user(guarded, others, certainty):
    fault = guarded(HIDDEN.format(others=others, index=1001, more="")).fault
    assert (fault.kernel, fault.certainty) == ("through(float**, int)", certainty)
    assert guarded(HIDDEN.format(others=others, index=1000, more="")).outcome == "clean"


def test_no_kernel_is_named_when_several_could_have_done_it(guarded):
    verdict = guarded(HIDDEN.format(others=100, index=1001, more="launch('idle', others[0], 0)"))
    assert verdict.fault.kernel is None
    (suspects,) = (note.lines for note in verdict.evidence if note.label == "suspects")
    assert [line.partition(",")[0] for line in suspects] == ["through", "idle"]


@pytest.mark.parametrize("suffix", ["_v2", "Async"])
def test_a_write_to_a_freed_buffer_is_found(guarded, suffix):
    source = f"a = buffer(through=cuda.cuMemAlloc{suffix}); free(a, cuda.cuMemFree{suffix}); b = buffer()\n"
    buffer = guarded(source + "launch('put', a, 7)").fault.buffer
    assert (buffer.freed, buffer.offset) == (True, 28)
    assert guarded(source + "launch('put', b, 7)").outcome == "clean"


def test_a_freed_buffer_that_is_only_passed_is_a_warning(guarded):
    verdict = guarded("a = buffer(); free(a); launch('idle', a, 0); assert free(a)")
    assert verdict.outcome == "clean"
    assert "freed buffer" in verdict.warnings[0].text


def test_a_copy_past_the_end_still_fails_and_is_named(guarded):
    buffer = guarded("assert write(buffer(), bytes(4008)) == 1").fault.buffer
    assert (buffer.size, buffer.offset, buffer.reach) == (4004, 4004, 4)
    assert guarded("assert write(buffer(), bytes(4004)) == 0").outcome == "clean"


def test_buffers_are_poisoned_and_keep_their_bounds(guarded):
    source = """
        a, start, size = buffer(), c_uint64(), c_size_t()
        assert math.isnan(read(a, 0)) and math.isnan(read(a, COUNT - 1))
        cuda.cuMemGetAddressRange_v2(byref(start), byref(size), c_uint64(a + 8))
        assert (start.value, size.value) == (a, 4 * COUNT)
        for _ in range(300): assert not free(buffer())
    """
    assert guarded(source).outcome == "clean"


def test_a_second_overrun_is_a_warning(guarded):
    verdict = guarded("launch('put', buffer(), 1001); launch('twice', buffer(), -1)")
    assert verdict.fault.launch.number == 1
    assert "twice wrote before the start" in verdict.warnings[0].text


def test_what_cannot_be_guarded_is_never_clean(guarded, monkeypatch):
    verdict = guarded("launch('put', buffer(through=cuda.cuMemAllocManaged), 1001)")
    assert verdict.outcome == "inconclusive"
    assert "overruns of managed memory" in verdict.not_checked
    monkeypatch.setenv("FAKE_NO_JIT", "1")
    assert "could not be set up" in guarded("launch('put', buffer(), 1001)").summary


def test_the_kernel_that_made_an_infinity_is_named_if_the_host_reads_it(guarded):
    source = "a = buffer(); write(a, bytes(4004)); launch('invert', a, 5); launch('{}', a, 5); read(a, 5)"
    fault = guarded(source.format("twice"), numerics=True).fault
    assert (fault.cause, fault.kernel.partition("(")[0]) == ("non-finite", "invert")
    assert "Inf" in fault.summary and "argument 0" in fault.summary
    assert guarded(source.format("put"), numerics=True).outcome == "clean"
