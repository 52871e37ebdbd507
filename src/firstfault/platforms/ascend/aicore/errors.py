"""Decode an AI Core error code into error types."""

import csv
from functools import cache
from pathlib import Path

from msgspec import Struct

from firstfault.model.cause import Cause
from firstfault.platforms.ascend.aicore.report import CoreReport, Generation, numbers


class ErrorType(Struct, frozen=True):
    number: int  # a bit of the mask, or the third generation's number
    name: str  # the vendor's
    unit: str | None
    cause: Cause
    meaning: str  # follows the kernel's name in a sentence


def error_types(report: CoreReport) -> list[ErrorType]:
    table = _table("error_numbers.tsv" if report.generation is Generation.THIRD else "error_bits.tsv")
    return [
        table.get(number)
        or ErrorType(number, "unknown", None, Cause.UNKNOWN_DEVICE_ERROR, f"raised error {number}, which is not listed")
        for number in numbers(report)
    ]


def leading(types: list[ErrorType]) -> ErrorType | None:
    """The one that best explains the others: damaged memory can cause any of them, and a catch-all none."""
    order = {Cause.MEMORY_HARDWARE: 0, Cause.UNKNOWN_DEVICE_ERROR: 2}
    return min(types, key=lambda error: order.get(error.cause, 1), default=None)


def masked_arithmetic(report: CoreReport) -> list[ErrorType]:
    """The Inf, NaN and division errors that the core's interrupt mask keeps from stopping a kernel."""
    if report.generation is Generation.THIRD:
        return []
    mask = report.registers.get("aic error mask", 0)
    return [e for e in _table("error_bits.tsv").values() if e.cause is Cause.NON_FINITE and mask >> e.number & 1]


@cache
def _table(name: str) -> dict[int, ErrorType]:
    with Path(__file__).with_name(name).open(encoding="utf-8", newline="") as file:
        return {
            int(row["number"]): ErrorType(
                int(row["number"]), row["name"], row["unit"], Cause(row["cause"]), row["meaning"]
            )
            for row in csv.DictReader(file, delimiter="\t")
        }
