"""Steps 3 and 5: the instruction, and the checks of tensors, addresses, arguments and operands."""

import json

import pytest

from ascend.samples import (
    KERNEL,
    STEM,
    core,
    described,
    failed_task,
    fault,
    graph_node,
    plog,
    said,
    write,
    write_graph,
    write_kernel,
    write_plog,
)
from firstfault import explain

INPUT = "input:0;shape:[8,16];format:ND;dtype:DT_FLOAT;addr:0x10000;size:512 bytes"
OUTPUT = "output:0;shape:[8,16];format:ND;dtype:DT_FLOAT;addr:0x20000;size:512 bytes"


def write_disassembly(folder, text="MOV_OUT_TO_UB.b32 [X1], [X2], X3"):
    """The kernel is the second in its file, and its corrected pc is +0x100."""
    lines = ["k.o:\tfile format elf64-hiipu", f"{0:016x} <{STEM}_6$local>:"]
    lines += [f"{at:8x}: 04c20000    NOP" for at in range(0, 0x1000, 4)]
    lines += [f"{0x1000:016x} <{KERNEL}$local>:", f"; /build/{STEM}.cce:3"]
    for at in range(0x1000, 0x1200, 4):
        lines += [f"; /build/{STEM}.cce:6", f"{at:8x}: {text}"] if at == 0x1100 else [f"{at:8x}: 04c20000    NOP"]
    write(folder / f"{STEM}.o.txt", lines)


def write_cce(folder, call, before="// nothing"):
    write(
        folder / f"{STEM}.cce",
        f'extern "C" __global__ __aicore__ void {KERNEL}(__gm__ float* __restrict__ x, __gm__ float* y) {{',
        '// "aicore arch: Ascend910B"',
        "__ubuf__   float* tile = (__ubuf__  float *)get_imm(1024);",
        "  int32_t first = ((int32_t)block_idx) * 32;",
        before,
        f"  {call};",
    )


def test_the_instruction_is_found_in_its_own_kernel_with_its_lines(tmp_path):
    write_plog(tmp_path, fault())
    write_disassembly(tmp_path)
    write_cce(tmp_path, "copy_gm_to_ubuf(tile, x, 0, 1, 1, 0, 0)")
    table = [{"cce_line2loc": [{"cce_line": 3, "loc": ["", ""]}, {"cce_line": 6, "loc": ["scale.py", 52]}]}]
    (tmp_path / f"{STEM}_loc.json").write_text(json.dumps(table))
    verdict = explain(tmp_path)
    assert verdict.fault.instruction == "MOV_OUT_TO_UB.b32 [X1], [X2], X3"
    assert (str(verdict.fault.source), verdict.fault.device_name) == ("scale.py:52", "Ascend910B")
    assert f"{STEM}.cce:6   copy_gm_to_ubuf" in said(verdict, "CCE line")
    for part in ("copies from device memory to UB", "10fc: NOP", ">   1100: MOV_OUT", "1104: NOP"):
        assert part in said(verdict, "instruction")


def test_withheld_instruction_text_is_not_shown_as_an_instruction(tmp_path):
    write_plog(tmp_path, fault())
    write_disassembly(tmp_path, "<not available>")
    verdict = explain(tmp_path)
    assert (verdict.fault.instruction, verdict.fault.source.line, verdict.fault.listing) == (None, 6, None)


def test_the_listing_sets_the_instructions_beside_their_cce(tmp_path):
    write_plog(tmp_path, fault())
    write_disassembly(tmp_path)
    write_cce(tmp_path, "copy_gm_to_ubuf(tile, x, 0, 1, 1, 0, 0)")
    listing = explain(tmp_path).fault.listing
    (failing,) = (each for each in listing.instructions if each.offset == listing.faulting == 0x100)
    assert (failing.text[:7], listing.source[failing.line][:9]) == ("MOV_OUT", "  copy_gm")


def test_a_correction_that_leaves_the_kernel_is_dropped(tmp_path):
    write_plog(tmp_path, fault(mte=0x903000040))
    write_disassembly(tmp_path)
    verdict = explain(tmp_path)
    assert "correct" not in said(verdict, "pc")
    assert "at 0x1140" in said(verdict, "instruction")


@pytest.mark.parametrize(
    ("call", "label", "expected", "buffer"),
    [
        (
            "copy_gm_to_ubuf(((__ubuf__ float *)tile), ((__gm__ float *)x + first), 0, 1, 8, 0, 0)",
            "copy",
            "within",
            None,
        ),
        ("copy_gm_to_ubuf(tile, ((__gm__ float *)x + first), 0, 1, 9, 0, 0)", "copy", "32 bytes past", ("x", 512)),
        ("copy_ubuf_to_gm(y, tile, 0, 2, 4, 0, 9)", "copy", "32 bytes past", ("y", 512)),
        ("copy_gm_to_ubuf(((__ubuf__ half *)tile + 1536), x, 0, 1, 1, 0, 0)", "copy", "32 bytes past", ("UB", 4096)),
        ("copy_gm_to_ubuf((tile + i), x, 0, 1, 1, 0, 0)", "copy", "byte 0 of UB, by the MTE register", None),
        ("copy_gm_to_ubuf((tile + 1), x, 0, 1, 1, 0, 0)", "copy", "not a multiple of 32", None),
        ("copy_gm_to_ubuf(tile, x, 0, 1, (uint16_t)0, 0, 0)", "copy", "burst length of 0", None),
        ("vadd((tile + 2), tile, tile, 1, 1, 1, 1, 8, 8, 8)", "operand", "not a multiple of 32", None),
        ("pipe_barrier(PIPE_ALL)", "flags", "do not pair up", None),
    ],
)
def test_the_failing_call_is_checked_against_its_buffers(tmp_path, call, label, expected, buffer):
    write_plog(tmp_path, fault(), described(INPUT, OUTPUT))
    write_disassembly(tmp_path)
    write_kernel(tmp_path)
    write_cce(tmp_path, call)
    verdict = explain(tmp_path)
    found = verdict.fault.buffer
    assert expected in said(verdict, label)
    assert (found and (found.name, found.offset)) == buffer


@pytest.mark.parametrize(("mask", "empty"), [("0x0, (uint64_t)0", True), ("(uint64_t)-1, 0xffULL", False)])
def test_an_empty_vector_mask_is_flagged(tmp_path, mask, empty):
    write_plog(tmp_path, fault())
    write_disassembly(tmp_path)
    write_cce(tmp_path, "vabs(tile, tile, 1, 1, 1, 8, 8)", f"set_vector_mask({mask});")
    assert bool(said(explain(tmp_path), "mask")) is empty


def test_a_variable_that_changes_is_not_taken_for_a_constant(tmp_path):
    write_plog(tmp_path, fault(), described(INPUT, OUTPUT))
    write_disassembly(tmp_path)
    write_cce(tmp_path, "copy_gm_to_ubuf(tile, (x + first), 0, 1, 9, 0, 0)", "  first -= 8;")
    verdict = explain(tmp_path)
    assert verdict.fault.buffer is None
    assert any("what the copy reads" in gap for gap in verdict.not_checked)


@pytest.mark.parametrize(
    ("tensor", "in_graph", "problem"),
    [
        (INPUT, ("DT_FLOAT", (8, 16), 544), ""),
        (INPUT, ("DT_FLOAT", (-1, 16), 0), ""),
        (INPUT.replace("size:512", "size:256"), ("DT_FLOAT", (8, 16), 544), "needs 512 bytes but was given 256"),
        (INPUT, ("DT_FLOAT", (8, 16), 288), "needs 512 bytes but has, in the graph, 288"),
        (INPUT, ("DT_FLOAT16", (8, 16), 544), "but the graph has float16[8,16]"),
        (INPUT, ("DT_FLOAT", (4, 16), 544), "but the graph has float32[4,16]"),
        (INPUT.replace("0x10000", "0"), ("DT_FLOAT", (8, 16), 544), "null pointer"),
    ],
)
def test_tensors_are_checked_against_their_sizes_and_the_graph(tmp_path, tensor, in_graph, problem):
    write_plog(tmp_path / "debug/plog", fault())
    write_plog(tmp_path / "run/plog", [plog(line, level="INFO") for line in described(tensor, node="net/scale")])
    write_graph(tmp_path, graph_node("net/scale_1"), graph_node("net/scale", "Scale", ["data:0"], [in_graph]))
    verdict = explain(tmp_path)
    assert "net/scale is a Scale fed by data:0" in said(verdict, "graph")
    assert problem in said(verdict, "tensor")
    assert ("they agree" in said(verdict, "tensors")) is not bool(problem)


def test_the_graph_names_the_kernel_of_a_node(tmp_path):
    write_plog(tmp_path, core(), failed_task("2_0_11_scale"))
    write_graph(tmp_path, graph_node("scale", kernel="te_scale_1__kernel0"))
    assert explain(tmp_path).fault.kernel == "te_scale_1__kernel0"


@pytest.mark.parametrize(("dtype", "flagged"), [("float32", False), ("float16", True)])
def test_tensors_are_checked_against_the_kernels_build(tmp_path, dtype, flagged):
    write_plog(tmp_path, fault(), described(INPUT))
    write_kernel(tmp_path, supportInfo={"inputs": [{"index": 0, "dtype": dtype, "format": "ND", "shape": [-2]}, None]})
    assert ("was built for float16" in said(explain(tmp_path), "tensor")) is flagged


def test_a_damaged_kernel_file_costs_only_its_own_check(tmp_path):
    write_plog(tmp_path, fault(), described(INPUT))
    (tmp_path / f"{STEM}.json").write_text('{"binFileName": "cut of')
    verdict = explain(tmp_path)
    assert "float32[8,16]" in said(verdict, "tensors")
    assert "is not a kernel's description" in verdict.warnings[0].text


@pytest.mark.parametrize(
    ("size", "freed_at", "problem", "buffer"),
    [
        (512, "10:15:08.000.000", "", None),
        (500, "10:15:08.000.000", "ends 12 bytes past", (500, 500, False)),
        (512, "10:15:06.000.000", "freed before the fault", (512, 0, True)),
    ],
)
def test_addresses_are_checked_against_the_allocations_live_at_the_fault(tmp_path, size, freed_at, problem, buffer):
    allocated = plog(f"DevMalloc: Succ, size={size}, type=2, ptr={0x10000}", "10:15:01.000.000", "INFO")
    freed = plog(f"DevFree: mem={0x10000}", freed_at, "INFO")
    # The log gives the tensor's address on the host, and the arguments its address on the device.
    on_host = INPUT.replace("0x10000", "0xfff4543037c0")
    write_plog(
        tmp_path, allocated, freed, fault(), described(on_host, f"args before execute: {0x10000}, 4, , addr:0x1")
    )
    verdict = explain(tmp_path)
    found = verdict.fault.buffer
    assert (problem in said(verdict, "tensor"), bool(said(verdict, "tensor"))) == (True, bool(problem))
    assert (found and (found.size, found.offset, found.freed)) == buffer


@pytest.mark.parametrize(("second", "expected"), [("0x20000", "the same before"), ("0x7", "at word 1")])
def test_arguments_are_compared_before_and_after(tmp_path, second, expected):
    before, after = (
        "args before execute(0 to 2): 0x10000 0x20000 0x1",
        f"args(0 to 3) after execute:0x10000, {second}, 0",
    )
    verdict = explain(
        write_plog(tmp_path, fault(), described(INPUT, OUTPUT, before, after, "tiling_data:0x05 0x00 0x00 0x00"))
    )
    assert expected in said(verdict, "arguments")
    assert "int32   5" in said(verdict, "tiling")
    assert [argument.name for argument in verdict.fault.launch.arguments] == ["input 0", "output 0"]


def write_black_box(folder, word, task=9):
    registers = ["AIC_ERROR=0x10", "PC_START=0x124000001000", "CURRENT_PC=0x124000001140", "X[0]=0x0", "X[2]=0xabc0"]
    lines = [f"TIME:2025-03-02-02:15:07.083.569, device_id=0, stream_id=2, task_id={task}, exception_code=0xb4060006"]
    lines += ["####AICORE_INFO_START: core_id=7", *registers, f" 0x80: 0x0 {word} 0xffffffffffffffff"]
    return write(folder / "device-0.log", [f"<exception_print>{line}" for line in lines])


@pytest.mark.parametrize(("word", "expected"), [("0x7c003c00", "is inf at 0x8a"), ("0x3c003c00", "no Inf or NaN")])
def test_the_black_box_gives_registers_and_ub(tmp_path, word, expected):
    write_plog(tmp_path, fault())
    write_black_box(tmp_path, word)
    write_disassembly(tmp_path, "04c20000    ST.b64         X1, [X2], #0")
    verdict = explain(tmp_path)
    assert "X2=0xabc0" in said(verdict, "black box")
    assert "writes 64 bits at the address in X2 (X2 was 0xabc0" in said(verdict, "instruction")
    assert expected in said(verdict, "UB")


def test_another_tasks_black_box_is_not_used(tmp_path):
    write_plog(tmp_path, fault())
    write_black_box(tmp_path, "0x1", task=8)
    assert not said(explain(tmp_path), "black box")


def test_the_devices_log_is_enough_alone(tmp_path):
    found = explain(write_black_box(tmp_path, "0x1")).fault
    assert (found.cause, found.pc_offset) == ("illegal-instruction", 0x140)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_text_files_saved_on_windows_give_the_same_verdict(tmp_path, encoding):
    write_plog(tmp_path, fault(), described(INPUT))
    write_disassembly(tmp_path)
    write_cce(tmp_path, "copy_gm_to_ubuf(tile, x, 0, 1, 1, 0, 0)")
    (tmp_path / f"{STEM}_loc.json").write_text('[{"cce_line2loc": [{"cce_line": 6, "loc": ["scale.py", 52]}]}]')
    (other := tmp_path / "other").mkdir()
    write_plog(other, core(), failed_task("2_0_11_scale"))
    write_graph(other, graph_node("scale", kernel="te_scale_1__kernel0"))
    other = other.rename(tmp_path.with_name(f"{tmp_path.name}-graph"))
    before = explain(tmp_path), explain(other)
    for path in [path for folder in (tmp_path, other) for path in folder.rglob("*") if path.is_file()]:
        path.write_text(path.read_text(), encoding, newline="\r\n")
    assert (explain(tmp_path), explain(other)) == before
    assert (before[0].fault.source.line, before[1].fault.kernel) == (52, "te_scale_1__kernel0")
