"""Parse `--vary`, and substitute its values into a command."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

from msgspec import Struct

from firstfault.model.errors import InputError

_NAME = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_NUMBER = r"\s*([-+]?(?:\d[\d_]*(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*"
_PLACEHOLDER = re.compile(rf"(?<!\$)\{{({_NAME.pattern})\}}", re.ASCII)
_QUOTING = re.compile(rf"""(?<!\$)\{{(?P<name>{_NAME.pattern})\}}|\\[\\'"]|['"]""", re.ASCII)
_FORMS = "write --vary NAME=a,b,c for a list, or --vary NAME=1..1000 for a range"


class Choice(Struct, frozen=True):
    name: str
    values: tuple[str, ...]


class Span(Struct, frozen=True):
    """A range, searched in whole steps of its last typed decimal place."""

    name: str
    low: int
    high: int
    places: int = 0

    @property
    def values(self) -> tuple[str, ...]:
        """What stands for it in a matrix."""
        return self.text(self.low), self.text(self.high)

    def text(self, step: int) -> str:
        return f"{Decimal(f'{step}e-{self.places}'):f}"

    def number(self, step: int) -> int | float:
        return float(self.text(step)) if self.places else step

    def step(self, text: str) -> int:
        return int(text.replace(".", ""))


Parameter = Choice | Span


def parse(typed: Sequence[str]) -> list[Parameter]:
    parameters = [_parse_one(text) for text in typed]
    names = [parameter.name for parameter in parameters]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"--vary names {twice} twice", fix=f"list all its values at once: --vary {twice}=a,b,c")
    return parameters


def _parse_one(text: str) -> Parameter:
    name, _, values = text.partition("=")
    if not _NAME.fullmatch(name) or not values or "\0" in values:
        raise InputError(f"cannot read --vary {text}", fix=_FORMS)
    # Three dots could be read in two ways: 1...5 is also 1 to .5.
    if "..." not in values and (match := re.fullmatch(rf"{_NUMBER}\.\.{_NUMBER}", values, re.ASCII)):
        ends = [Decimal(end.replace("_", "")) for end in match.groups()]
        places = max(0, *(-int(end.as_tuple().exponent) for end in ends))
        low, high = sorted(int(end.scaleb(places)) for end in ends)
        if low == high:
            raise InputError(f"the range in --vary {text} holds one value", fix=_FORMS)
        return Span(name, low, high, places)
    if re.match(r"[-+]?\d[^/]*\.\.|\.\.[-+]?\d", values):
        raise InputError(f"cannot read the range in --vary {text}", fix="give two plain numbers, as in n=1..1000000")
    return Choice(name, tuple(dict.fromkeys(values.split(","))))


def placeholders(texts: Sequence[str]) -> set[str]:
    return {name for text in texts for name in _PLACEHOLDER.findall(text)}


def fill(text: str, values: Mapping[str, str]) -> str:
    """Other braces, and braces within a value, stay as they are."""
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), text)


def command_of(line: str, values: Mapping[str, str]) -> list[str]:
    """A command typed as one string, which is the shell's. Values are its arguments, so it interprets none of them."""
    if not (names := sorted(placeholders([line]) & values.keys())):
        return ["/bin/sh", "-c", line]
    quote = ""

    def rewrite(match: re.Match[str]) -> str:
        nonlocal quote
        if match["name"] in names:
            argument = f"${{{names.index(match['name']) + 1}}}"
            return {"": f'"{argument}"', '"': argument, "'": f"'\"{argument}\"'"}[quote]
        if match[0][-1] in "'\"" and (len(match[0]) == 1 or quote == "'"):
            quote = {"": match[0][-1], match[0][-1]: ""}.get(quote, quote)
        return match[0]

    return ["/bin/sh", "-c", _QUOTING.sub(rewrite, line), "sh", *(values[name] for name in names)]
