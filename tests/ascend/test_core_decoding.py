import pytest
from hypothesis import given
from hypothesis import strategies as st

from ascend.samples import core, extension
from firstfault.model.cause import Cause
from firstfault.platforms.ascend.aicore import pc, report
from firstfault.platforms.ascend.aicore.errors import error_types, leading
from firstfault.platforms.ascend.aicore.registers import unit_info
from firstfault.platforms.ascend.aicore.report import CoreReport, Generation
from firstfault.platforms.ascend.log_parsing.incident import Incident

FIRST, SECOND = Generation.FIRST, Generation.SECOND


def second_generation(words, **options):
    parsed = report.parse(core(words.partition(",")[0], **options))
    report.extend(parsed, extension(words))
    return parsed


@pytest.mark.parametrize(
    ("generation", "bits", "start", "current", "registers", "raw", "corrected"),
    [
        (FIRST, [4], 0x101000120000, 0x1010001201E0, {"ccu": 0xB166486200070074}, 0x1E0, 0x1D0),
        (FIRST, [23], 0x1000120040026000, 0x120040026968, {"mte": 0x600004A}, 0x968, 0x928),
        (FIRST, [4], 0x1000124080064000, 0x124080067D2C, {"ccu": 0x2020C0F00324442}, 0x3D2C, 0x3D08),
        (SECOND, [33], 0x12C0C002E000, 0x12C0C002E5E8, {"mte": 0xB90000006A}, 0x5E8, 0x5A8),
        (SECOND, [23], 0x1240026099F8, 0x12400260AAA0, {"mte": 0x2A03000078}, 0x10A8, 0xFE8),
        (SECOND, [4], 0x1240026099F8, 0x12400260AAA0, {"ccu": 0xB111FF0B15000078}, 0x10A8, 0xFE8),
        (SECOND, [17], 0x124E00002000, 0x124E00002480, {"cube": 0x8000047}, 0x480, 0x11C),
        (SECOND, [62], 0x124400000000, 0x1244000000C0, {"vec": 0xDE24}, 0xC0, 0x90),
        (SECOND, [23], 0x12523DFFB6FC, 0x12523DFFB8A8, {"mte": 0xEE06000042}, 0x1AC, 0x20C),
        # The recorded bits are from before the last multiple of 1,024.
        (FIRST, [4], 0x1000, 0x1410, {"ccu": 0xFF}, 0x410, 0x3FC),
        # Across a multiple of 1 MiB, where subtracting the last five digits goes wrong.
        (FIRST, [20], 0x1FFF00, 0x200010, {"ifu": 0x44}, 0x110, None),
        (SECOND, [79], 0x1000, 0x1100, {"ccu": 0x20}, 0x100, None),
        (SECOND, [23], 0x124400010000, 0x124400010100, {"mte": 0x1}, 0x100, None),
        (FIRST, [4], 0x1000, 0, {"ccu": 0x20}, None, None),
    ],
)
def test_pc_vectors(generation, bits, start, current, registers, raw, corrected):
    mask = sum(1 << bit for bit in bits)
    registers = {"pc start": start, "current": current, **registers}
    parsed = CoreReport(generation=generation, code=hex(mask), registers=registers)
    assert (pc.offset(parsed), pc.corrected_offset(parsed)) == (raw, corrected)


@pytest.mark.parametrize(
    ("opening", "generation", "chip", "vector"),
    [
        ("The error from device(3), serial number is 5, there is a aicore error", FIRST, 3, False),
        ("The error from device(3), serial number is 5, there is an error of aivec error", FIRST, 3, True),
        (
            "The error from device(chipid:2, dieId:0), serial number is 5, there is an aicore error exception",
            SECOND,
            2,
            False,
        ),
        (
            "An error occurs on the device(chipId:6, dieId:1), the serial number is 5, "
            "the error is fftsplus aivector error",
            SECOND,
            6,
            True,
        ),
    ],
)
def test_every_wording_of_the_core_line(opening, generation, chip, vector):
    parsed = report.parse(f"{opening}, core id is 12, error code = 0x10, dump info: pc start: 0x1000, current: 0x1010")
    assert (parsed.generation, parsed.chip, parsed.vector) == (generation, chip, vector)
    assert (parsed.serial, parsed.core, pc.offset(parsed)) == (5, 12, 0x10)


@given(st.sets(st.integers(0, 175)))
def test_every_bit_of_the_three_words_is_decoded(bits):
    mask = sum(1 << bit for bit in bits)
    third = mask >> 128
    words = (mask % 2**64, (mask >> 64) % 2**64, (third >> 17) << 32 | third & 0x1FFFF)
    parsed = second_generation(", ".join(hex(word) if word else "0" for word in words))
    types = error_types(parsed)
    assert [error.number for error in types] == sorted(bits)
    assert all(error.name != "unknown" for error in types)


def test_damaged_memory_leads_the_errors_that_it_causes():
    assert leading(error_types(second_generation(f"{1 << 23 | 1 << 60:#x}, 0, 0"))).cause is Cause.MEMORY_HARDWARE
    assert leading(error_types(second_generation(f"{1 << 63:#x}, 0x800, 0"))).cause is Cause.MISALIGNED_ADDRESS


@pytest.mark.parametrize(
    ("code", "text", "names"),
    [
        ("95", "", ["mte_biu_rdwr_resp"]),
        ("82, 341", "", ["mte_gdma_write_overflow", "vec_ub_wrap_around"]),
        ("0", "timeout or trap error.", []),
        ("0", "L0A read/write conflict.", ["cube_err_l0a_rdwr_cflt"]),
        ("999", "", ["unknown"]),
    ],
)
def test_the_third_generation_lists_decimal_numbers(code, text, names):
    parsed = report.parse(f"core id is 0, error code = {code}, dump info: su error info: 0x1,0x2, mte error info: 0x5")
    report.extend(parsed, f"The extend info: errcode:({code}) errorStr: {text} subErrType: 0x4.")
    assert [error.name for error in error_types(parsed)] == names


@pytest.mark.parametrize(("concurrent", "task", "offset"), [(1, (4, 31), 0x20), (0, None, 0x1020)])
def test_a_scalar_error_belongs_to_the_second_of_two_concurrent_tasks(concurrent, task, offset):
    parsed = report.parse(
        "core id is 0, error code = 263, dump info: pc start: 0x1000, current: 0x2020, su error info: 0x1,0x2, "
        "first pc start: 0x1000, first taskid: 30, first streamid: 4, second pc start: 0x2000, second taskid: 31, "
        f"second streamid: 4, isconcurrentexe: {concurrent}."
    )
    assert (parsed.concurrent_task, pc.offset(parsed)) == (task, offset)


@pytest.mark.parametrize(
    ("words", "mte", "details"),
    [
        ("0x800000, 0, 0", 0x3000140, ["a read of an unmapped address", "on-chip address 0x20"]),
        ("0x400000000000, 0, 0", 0x3000140, ["a bad index", "on-chip address 0x20"]),
        ("0x200000000, 0, 0", 0x3000140, ["on-chip address 0x20"]),
        ("0x100000, 0, 0", 0, ["a read of an unmapped address", "fetch address 0x1000"]),
        ("0x4000000000000000, 0, 0", 0, ["UB address 0x0", "repeat 0"]),
    ],
)
def test_only_the_failing_units_register_is_read(words, mte, details):
    parsed = second_generation(words, mte=mte)
    assert unit_info(parsed, error_types(parsed)[0]).details == details


@given(st.sampled_from([core(), core("95"), extension(), extension("95, 7")]), st.data())
def test_a_damaged_line_never_raises(line, data):
    start, end = sorted(data.draw(st.tuples(*[st.integers(0, len(line))] * 2)))
    incident = Incident()
    incident.absorb(line[:start] + data.draw(st.text("0x9f, ():", max_size=4)) + line[end:])
    for parsed in incident.cores:
        assert all(error.meaning for error in error_types(parsed))
        assert (pc.corrected_offset(parsed) or 0) >= 0
