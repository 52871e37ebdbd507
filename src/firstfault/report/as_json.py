"""Render a verdict as JSON."""

import msgspec

from firstfault.model.verdict import Verdict
from firstfault.report.text import encodable


def as_json(verdict: Verdict) -> bytes:
    return msgspec.json.format(msgspec.json.encode(as_builtins(verdict))) + b"\n"


def as_builtins(value: object) -> object:
    return _encodable(msgspec.to_builtins(value))


def _encodable(value: object) -> object:
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    return value
