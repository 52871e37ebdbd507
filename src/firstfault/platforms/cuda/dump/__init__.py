"""Read the CUDA driver's GPU core dumps, with no GPU and no debugger."""

from firstfault.platforms.cuda.dump.diagnose import diagnose_dump
from firstfault.platforms.cuda.dump.result import DamagedDump, DumpDiagnosis, IdleDump, LaneAddress, Parameter

__all__ = ["DamagedDump", "DumpDiagnosis", "IdleDump", "LaneAddress", "Parameter", "diagnose_dump"]
