"""The kernels that `hardware/known_answers.py` describes, as PTX, which any driver compiles for its own GPU."""

from firstfault.hardware.known_answers import LANES, REPORTED, ROUNDS
from firstfault.hardware.workbench import GROUP

_FIRST_WITH_MATRIX_UNITS = 70


def module_for(capability: int) -> tuple[bytes, set[str]]:
    """The PTX for a compute capability such as 90, and the kernels in it."""
    bodies = {"fill": _FILL, "verify": _VERIFY, "integer": _INTEGER, "shared": _SHARED}
    bodies |= {f"float{bits}": _floats(bits) for bits in (32, 64)}
    target = 50
    if capability >= _FIRST_WITH_MATRIX_UNITS:
        bodies["matrix"], target = _MATRIX, _FIRST_WITH_MATRIX_UNITS
    header = f".version 6.3\n.target sm_{target}\n.address_size 64\n"
    return (header + "".join(_kernel(name, body) for name, body in bodies.items())).encode(), set(bodies)


def _kernel(name: str, body: str) -> str:
    """The body finds the arguments in registers, the thread's number in %i, and the address of its word in %at."""
    return f"""
.visible .entry test_{name}(.param .u64 data, .param .u64 other, .param .u32 seed, .param .u32 mask, .param .u32 flip)
{{
    .reg .b64 %data, %other, %at;
    .reg .b32 %seed, %mask, %flip, %i, %place, %step, %spare, %x, %y, %z;
    .reg .pred %p;
    ld.param.u64 %data, [data];   cvta.to.global.u64 %data, %data;
    ld.param.u64 %other, [other]; cvta.to.global.u64 %other, %other;
    ld.param.u32 %seed, [seed];   ld.param.u32 %mask, [mask];   ld.param.u32 %flip, [flip];
    mov.u32 %place, %tid.x;   mov.u32 %i, %ctaid.x;   mad.lo.u32 %i, %i, {GROUP}, %place;
    mad.wide.u32 %at, %i, 4, %data;
    {body}
    ret;
}}
"""


def _mix(register: str) -> str:
    return f"""mul.lo.u32 {register}, {register}, 2654435761;
    shr.u32 %spare, {register}, 15;   xor.b32 {register}, {register}, %spare;"""


def _repeated(steps: str) -> str:
    return f"""mov.u32 %step, 0;
again:
    {steps}
    add.u32 %step, %step, 1;   setp.lt.u32 %p, %step, {ROUNDS};   @%p bra again;"""


def _floats(bits: int) -> str:
    # A rounding mode keeps the compiler from fusing a multiplication with an addition.
    f = f"f{bits}"
    step = f"""mul.rn.{f} %value, %value, %factor;   add.rn.{f} %value, %value, %factor;
    cvt.rmi.{f}.{f} %whole, %value;   sub.rn.{f} %value, %value, %whole;"""
    return f""".reg .{f} %value, %factor, %whole;
    and.b32 %z, %i, {LANES - 1};
    add.u32 %x, %z, 1;   {_mix("%x")}   shr.u32 %x, %x, 9;
    add.u32 %y, %z, {LANES + 1};   {_mix("%y")}   shr.u32 %y, %y, 9;
    cvt.rn.{f}.u32 %value, %x;    mul.rn.{f} %value, %value, {2**-23!r};
    cvt.rn.{f}.u32 %factor, %y;   mul.rn.{f} %factor, %factor, {2**-23!r};   add.rn.{f} %factor, %factor, 1.0;
    {_repeated(step)}
    mad.wide.u32 %at, %i, {bits // 8}, %data;   st.global.{f} [%at], %value;"""


_PATTERN = f"add.u32 %x, %i, %seed;   {_mix('%x')}   and.b32 %x, %x, %mask;   xor.b32 %x, %x, %flip;"

_FILL = f"{_PATTERN}   st.global.u32 [%at], %x;"

_VERIFY = f"""{_PATTERN}
    ld.global.u32 %y, [%at];   xor.b32 %x, %x, %y;   setp.eq.u32 %p, %x, 0;   @%p ret;
    atom.global.add.u32 %z, [%other], 1;   red.global.or.b32 [%other + 4], %x;
    setp.ge.u32 %p, %z, {REPORTED};   @%p ret;
    mad.wide.u32 %at, %z, 8, %other;   st.global.u32 [%at + 8], %i;   st.global.u32 [%at + 12], %y;"""

_INTEGER_STEP = f"""add.u32 %y, %x, 1;   {_mix("%y")}   shr.u32 %y, %y, 20;   or.b32 %y, %y, 1;   div.u32 %y, %x, %y;
    {_mix("%x")}   add.u32 %x, %x, %y;   add.u32 %x, %x, 1;"""

_INTEGER = f"and.b32 %x, %i, {LANES - 1};   {_repeated(_INTEGER_STEP)}   st.global.u32 [%at], %x;"

_SHARED = f""".shared .align 4 .b32 handed[{GROUP}];
    mov.u32 %x, %i;   {_mix("%x")}
    mov.u32 %y, handed;   mad.lo.u32 %z, %place, 4, %y;   st.shared.u32 [%z], %x;
    bar.sync 0;
    xor.b32 %place, %place, {GROUP - 1};   mad.lo.u32 %z, %place, 4, %y;   ld.shared.u32 %x, [%z];
    st.global.u32 [%at], %x;"""

_A, _B, _D = ("{" + ", ".join(f"%{name}{number}" for number in range(8)) + "}" for name in "abd")
_MATRIX = f""".reg .b32 %a<8>, %b<8>;   .reg .f32 %d<8>;
    wmma.load.a.sync.aligned.row.m16n16k16.global.f16 {_A}, [%other], 16;
    add.u64 %other, %other, 512;
    wmma.load.b.sync.aligned.row.m16n16k16.global.f16 {_B}, [%other], 16;
    {" ".join(f"mov.f32 %d{number}, 0.0;" for number in range(8))}
    wmma.mma.sync.aligned.row.row.m16n16k16.f32.f32 {_D}, {_A}, {_B}, {_D};
    shr.u32 %x, %i, 5;   mad.wide.u32 %at, %x, 1024, %data;
    wmma.store.d.sync.aligned.row.m16n16k16.global.f32 [%at], {_D}, 16;"""
