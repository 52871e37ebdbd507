"""A snapshot of the devices' health and the kernel log."""

from typing import NamedTuple

from msgspec import Struct

from firstfault.model.fault import Fault
from firstfault.model.machine import Device


class Logged(NamedTuple):
    """A device error in the kernel's log, such as an Xid."""

    fault: Fault
    time: float  # Unix seconds
    repeats: int


class Reading(Struct, kw_only=True):
    devices: list[Device] = []  # those that report their health
    logged: list[Logged] = []
    log_position: float | None = None  # the last line's time stamp; None if this user may not read the log
