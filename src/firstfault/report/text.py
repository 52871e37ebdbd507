"""Escape control characters in untrusted text, and limit its length."""

import re

# Control characters could drive the terminal, and direction overrides could reorder a line.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_LONGEST_SHARED = 2000  # characters


def encodable(text: str) -> str:
    """Spell out the lone surrogates that stand for a file name's undecodable bytes."""
    return text.encode(errors="backslashreplace").decode()


def inert(text: str) -> str:
    """Escape control characters, so that a terminal shows the line and never interprets it."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], encodable(text).expandtabs(4))


def bounded(text: str) -> str:
    """Return the text inert, and cut to the length that the page and the Markdown allow."""
    return inert(text[:_LONGEST_SHARED]) + ("..." if len(text) > _LONGEST_SHARED else "")
