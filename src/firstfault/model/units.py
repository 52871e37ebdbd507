"""Parse sizes such as `4G` in options."""

import re

from firstfault.model.errors import InputError


def parse_size(size: str | int, flag: str) -> int:
    """`8G`, `1.5 GiB`, `500MB` or a number of bytes. Every unit is a power of 1,024."""
    match = re.fullmatch(r"\s*([0-9]{1,15}(?:\.[0-9]{1,9})?)\s*([kmgt]?)(?:i?b)?\s*", str(size).lower())
    if not match or not 1 <= (value := float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) < 2**62:
        raise InputError(f"{flag} needs a size above 0, not {size!r}", fix=f"for example: {flag} 16G")
    return int(value)
