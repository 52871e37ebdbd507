"""Build the control-flow graph of one section of SASS. A branch with an unknown target may go anywhere."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from firstfault.platforms.cuda.dump.sass import INSTRUCTION_SIZE, Instruction

ENTRY = -1  # stands before the first instruction, and defines every register
_INDIRECT = frozenset(["BRX", "BRXU", "JMX", "JMXU", "JMP"])
_ENDS = frozenset(["BRA", "EXIT", "RET"]) | _INDIRECT


class Flow:
    def __init__(self, code: Mapping[int, Instruction]) -> None:
        self.code = code
        self._after: dict[int, list[int]] = {ENTRY: [0]}
        self._before: dict[int, list[int]] = defaultdict(list)
        self._definitions: dict[tuple[str, int], set[int]] = {}
        self._returns = [at + INSTRUCTION_SIZE for at, each in code.items() if each.opcode == "CALL"]
        for at, instruction in code.items():
            self._after[at] = [target for target in self._targets(instruction) if target in code]
        for at, targets in self._after.items():
            for target in targets:
                self._before[target].append(at)

    def _targets(self, instruction: Instruction) -> Iterable[int]:
        opcode, target = instruction.opcode, self.target(instruction)
        if opcode in _INDIRECT or (target is None and instruction.mnemonic.startswith(("BRA", "CALL.REL"))):
            yield from self.code
        elif opcode == "RET":
            yield from self._returns
        elif target is not None:
            yield target
        always = instruction.guard is None and len(instruction.operands) <= 1 and not instruction.modifiers & {"DIV"}
        if not (always and (opcode in _ENDS or target is not None)):
            yield instruction.offset + INSTRUCTION_SIZE

    def target(self, instruction: Instruction) -> int | None:
        """Where a branch or a call within the section goes."""
        direct = instruction.opcode in ("BRA", "WARPSYNC") or instruction.mnemonic.startswith("CALL.REL")
        last = instruction.operands[-1] if instruction.operands else ""
        if instruction.opcode == "WARPSYNC" and "COLLECTIVE" not in instruction.modifiers:
            return None
        return int(last, 16) if direct and last.startswith("0x") and int(last, 16) in self.code else None

    def writes(self, at: int, register: str) -> bool:
        if at == ENTRY:
            return True
        instruction = self.code[at]
        leaves = instruction.opcode == "CALL" and self.target(instruction) is None
        return leaves or register in instruction.written

    def between(self, start: int, end: int) -> set[int] | None:
        """What can have run since `start` last ran, for a thread about to run `end`. None if there is no such path."""
        onward = _reach(self._after[start], self._after, lambda at: at != start)
        if end not in onward:
            return None
        return (_reach(self._before[end], self._before, lambda at: at != start) & onward) - {start}

    def always_precedes(self, first: int, second: int) -> bool:
        avoidable = second in _reach([ENTRY], self._after, lambda at: at != first)
        return not avoidable and first in _reach([ENTRY], self._after, lambda _: True)

    def repeats(self, at: int) -> bool:
        return self.between(at, at) is not None

    def definitions(self, register: str, at: int) -> set[int]:
        """The instructions that may have been the last to write a register before `at`."""
        if (register, at) not in self._definitions:

            def survives(step: int) -> bool:
                return not self.writes(step, register) or (step != ENTRY and self.code[step].guard is not None)

            reached = _reach(self._before[at], self._before, survives)
            self._definitions[register, at] = {step for step in reached if self.writes(step, register)}
        return self._definitions[register, at]


def _reach(starts: Iterable[int], edges: Mapping[int, list[int]], passable: Callable[[int], bool]) -> set[int]:
    """All that can be reached, including where the way is barred."""
    reached = set(starts)
    pending = list(reached)
    while pending:
        if passable(at := pending.pop()):
            fresh = [step for step in edges.get(at, ()) if step not in reached]
            reached.update(fresh)
            pending += fresh
    return reached
