"""Parse a kernel's generated C (CCE): the call on one line, and the buffers and constants that it names."""

import ast
import operator
import re
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from firstfault.text_files import open_text

_TYPE = r"(?:u?int\d+_t|half|float|bfloat16_t|bool|char|void)"
_CAST = re.compile(rf"\(\s*(?:__\w+__\s+)?{_TYPE}\s*\*?\s*\)")
_POINTER_CAST = re.compile(rf"\(\s*__(\w+)__\s+({_TYPE})\s*\*\s*\)")
_INTEGER_SUFFIX = re.compile(r"\b(0x[0-9a-fA-F]+|\d+)[uUlL]+\b")
_CALL = re.compile(r"\s*(\w+)\((.*)\);")
_SIGNATURE = re.compile(r"__global__.*\bvoid\s+\w+\((.*)\)")
_PARAMETER = re.compile(rf"({_TYPE})\s*\*\s*(?:__restrict__\s+)?(\w+)")
_ON_CHIP = re.compile(rf"\s*__(\w+)__\s+({_TYPE})\s*\*\s*(\w+)\s*=.*get_imm\((\w+)\)")
_CONSTANT = re.compile(rf"\s*(?:const\s+)?{_TYPE}\s+(\w+)\s*=\s*([^;]+);")
_CHIP = re.compile(r"aicore arch: (\w+)")
_MEMORIES = {"gm": "device memory", "ubuf": "UB", "cbuf": "L1", "ca": "L0A", "cb": "L0B", "cc": "L0C"}
_LONGEST_EXPRESSION = 1000
_EACH_SIDE = 6  # lines
# C's division truncates and Python's floors; they agree on the sizes and offsets met here, which are not negative.
_OPERATORS: dict[type[ast.AST], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.RShift: operator.rshift,
    ast.LShift: lambda value, shift: value << min(shift, 64),
}


class Buffer(Struct, kw_only=True):
    name: str
    memory: str
    element_size: int
    address: int | None = None  # on the chip
    argument: int | None = None  # its place among the kernel's arguments


class Pointer(Struct):
    buffer: Buffer
    offset: int | None  # bytes


class Call(Struct):
    name: str
    operands: list[Pointer | int | None]  # None where only running the kernel would tell


class Source:
    """What is known on reaching one line, with `known` giving values from outside such as `block_idx`."""

    def __init__(self, path: Path, line: int, known: dict[str, int]) -> None:
        with open_text(path) as file:
            lines = file.read().split("\n")
        self.text = lines[line - 1].strip() if 0 < line <= len(lines) else None
        nearby = range(max(line - _EACH_SIDE, 1), min(line + _EACH_SIDE, len(lines)) + 1)
        self.around = {number: lines[number - 1].rstrip() for number in nearby}
        self.chip = chip[1] if (chip := _CHIP.search("\n".join(lines))) else None
        self.mask: Call | None = None  # the last one set above the line
        self._buffers: dict[str, Buffer] = {}
        self._constants = dict(known)
        self._reassigned = set(re.findall(r"^\s*(\w+)\s*(?:[-+*/|&]?=|\+\+|--)", "\n".join(lines), re.MULTILINE))
        self._reassigned |= set(re.findall(r"(?:\+\+|--)(\w+)", "\n".join(lines)))
        for earlier in lines[: max(line - 1, 0)]:
            self._learn(earlier)

    def call(self) -> Call | None:
        return self._call(self.text or "")

    def _learn(self, line: str) -> None:
        if signature := _SIGNATURE.search(line):
            for index, parameter in enumerate(signature[1].split(",")):
                if match := _PARAMETER.search(parameter):
                    self._declare(match[2], "gm", match[1]).argument = index
        elif match := _ON_CHIP.match(line):
            self._declare(match[3], match[1], match[2]).address = self._number(_expression(match[4]))
        elif match := _CONSTANT.match(line):
            value = self._number(_expression(match[2]))
            self._constants.pop(match[1], None)
            if value is not None and match[1] not in self._reassigned:
                self._constants[match[1]] = value
        elif "set_vector_mask(" in line:
            self.mask = self._call(line)

    def _declare(self, name: str, memory: str, element: str) -> Buffer:
        self._buffers[name] = Buffer(name=name, memory=_MEMORIES.get(memory, memory), element_size=_width(element))
        return self._buffers[name]

    def _call(self, line: str) -> Call | None:
        match = _CALL.match(line)
        return Call(match[1], [self._operand(text) for text in _arguments(match[2])]) if match else None

    def _operand(self, text: str) -> Pointer | int | None:
        node, offset = _expression(text), None
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add) and isinstance(node.left, ast.Name):
            name, offset = node.left.id, self._number(node.right)
        elif isinstance(node, ast.Name):
            name, offset = node.id, 0
        else:
            return self._number(node)
        if name not in self._buffers:
            return self._number(node)
        # `(half *)name + n` counts in halves, but `(half *)(name + n)` in the elements that `name` was declared with.
        cast = re.search(rf"{_POINTER_CAST.pattern}\s*{name}\b", text)
        step = _width(cast[2]) if cast else self._buffers[name].element_size
        return Pointer(self._buffers[name], None if offset is None else offset * step)

    def _number(self, node: ast.expr | None) -> int | None:
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        if isinstance(node, ast.Name):
            return self._constants.get(node.id)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            value = self._number(node.operand)
            return None if value is None else -value
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            left, right = self._number(node.left), self._number(node.right)
            if left is not None and right is not None and abs(left) < 1 << 64:
                try:
                    return _OPERATORS[type(node.op)](left, right)
                except (ZeroDivisionError, ValueError):
                    return None
        return None


def _width(element: str) -> int:
    digits = re.search(r"\d+", element)
    return int(digits[0]) // 8 if digits else {"half": 2, "float": 4}.get(element, 1)


def _expression(text: str) -> ast.expr | None:
    """Without its casts and suffixes, C's integer arithmetic is also Python's. It is parsed, never run."""
    if len(text) > _LONGEST_EXPRESSION:
        return None
    try:
        return ast.parse(_INTEGER_SUFFIX.sub(r"\1", _CAST.sub("", text)).strip(), mode="eval").body
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        return None


def _arguments(text: str) -> list[str]:
    arguments, depth, start = [], 0, 0
    for position, character in enumerate(text):
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            arguments.append(text[start:position])
            start = position + 1
    return [*arguments, text[start:]]
