"""Lay out `--help` alike for every command."""

from typing import Any

from typer.core import TyperCommand

_VERBATIM = "\b\n"  # Typer does not refill a paragraph that begins so


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        # Typer puts a required argument in braces, which here stand for a value of --vary.
        return [piece.strip("{}") for piece in super().collect_usage_pieces(ctx)]


def examples(*cases: tuple[str, str]) -> str:
    """An epilog. Each case is a purpose, and the arguments that serve it."""
    lines = (f"  # {purpose}\n  firstfault {arguments}" for purpose, arguments in cases)
    return "\n".join([f"{_VERBATIM}Examples:", *lines])
