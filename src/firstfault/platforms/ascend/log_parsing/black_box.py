"""The registers and UB contents that the firmware prints to the device's log when a core fails."""

import re
from collections.abc import Iterable

from msgspec import Struct

from firstfault.model.fault import Location
from firstfault.platforms.ascend.aicore.report import CoreReport, Generation

_TASK = re.compile(r"<exception_print>TIME:(\S+), device_id=(\d{1,4}), stream_id=(\d{1,10}), task_id=(\d{1,10})")
_CORE = re.compile(r"AICORE_INFO_START: core_id=(\d{1,4})")
_REGISTER = re.compile(r"<exception_print> ?(\w+)(?:\[(\d+)\])?=(0x[0-9a-f]{1,16})\b")
_UB_ROW = re.compile(r"<exception_print> 0x([0-9a-f]{1,8}):((?: 0x[0-9a-f]{1,16}\b)+)")
_HOST_NAMES = {"PC_START": "pc start", "CURRENT_PC": "current", "PARA_BASE": "para base"}
_HOST_NAMES |= {f"{unit}_ERR_INFO": unit.lower() for unit in ("VEC", "MTE", "IFU", "CCU", "CUBE", "BIU")}


class CoreState(Struct):
    core: int
    registers: dict[str, int] = {}  # X[3] is X3, as the disassembly has it
    ub: dict[int, int] = {}  # the 64-bit words that are not zero, by address

    def report(self, device: int) -> CoreReport:
        """What the host's log would have said of this core."""
        return CoreReport(
            generation=Generation.FIRST,
            core=self.core,
            chip=device,
            code=hex(self.registers.get("AIC_ERROR", 0)),
            registers={name: self.registers[key] for key, name in _HOST_NAMES.items() if key in self.registers},
        )


class BlackBox(Struct, kw_only=True):
    when: str  # by the device's clock, which may be hours from the host's
    device: int
    stream: int
    task: int
    log: Location
    cores: list[CoreState] = []


def read(lines: Iterable[str], log: Location) -> BlackBox | None:
    """Read from a task's heading to the next task's. The firmware repeats the heading for each slot."""
    box = core = None
    for line in lines:
        if task := _TASK.search(line):
            ids = (int(task[2]), int(task[3]), int(task[4]))
            if box and (ids != (box.device, box.stream, box.task) or task[1][:19] != box.when[:19]):
                break
            box = box or BlackBox(when=task[1], device=ids[0], stream=ids[1], task=ids[2], log=log)
            core = None
        elif box and (start := _CORE.search(line)):
            box.cores.append(core := CoreState(int(start[1])))
        elif core and (register := _REGISTER.search(line)):
            core.registers.setdefault(register[1] + (register[2] or ""), int(register[3], 16))
        elif core and (row := _UB_ROW.search(line)):
            words = enumerate(row[2].split())
            core.ub.update((int(row[1], 16) + 8 * index, int(word, 16)) for index, word in words if word != "0x0")
    return box
