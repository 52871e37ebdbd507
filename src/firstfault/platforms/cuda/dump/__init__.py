"""Read the CUDA driver's GPU core dumps, with no GPU and no debugger.

elf, rows, core       the container, its tables' layouts, and the way from a lane up to its launch
cubin, line_table     a module's functions, parameter layouts and source lines
sass, opcodes, flow   one function's instructions, and the paths between them
values, arithmetic    what a register held before the warp ran on
access, pointers      the faulting instruction's addresses, and the arguments that they came from
faults, hangs         the diagnosis
"""

from firstfault.platforms.cuda.dump.diagnose import diagnose_dump
from firstfault.platforms.cuda.dump.result import DamagedDump, DumpDiagnosis, IdleDump, LaneAddress, Parameter

__all__ = ["DamagedDump", "DumpDiagnosis", "IdleDump", "LaneAddress", "Parameter", "diagnose_dump"]
