"""The devices, health and test results that `doctor` reports. An unknown field is None."""

from msgspec import Struct


class Health(Struct, kw_only=True):
    """A device's own health counters, counted since its driver was loaded."""

    ecc: bool | None = None  # whether it corrects memory errors now
    corrected: int | None = None
    uncorrected: int | None = None
    uncorrected_ever: int | None = None
    repair_pending: bool | None = None  # bad memory is replaced at the next reset
    repair_failed: bool | None = None
    celsius: int | None = None
    slowdown_celsius: int | None = None
    hardware_slowdown: bool | None = None  # for heat or power, beyond the ordinary power cap


class WrongWord(Struct, kw_only=True):
    """One 32-bit word of a known answer."""

    offset: int  # bytes, into the memory that the test used
    address: int | None = None  # on the device; virtual, so it differs from run to run
    expected: int
    actual: int
    bits: list[int]  # that differ; 0 is the lowest


class KnownAnswer(Struct, kw_only=True):
    """One test on one device."""

    name: str
    bytes: int
    wrong: int = 0  # words, summed over its passes
    bits: list[int] = []  # that were wrong in any word
    words: list[WrongWord] = []  # the first few


class Device(Struct, kw_only=True):
    id: str  # "cuda:0"
    name: str
    is_cpu: bool = False
    driver: str | None = None
    uuid: str | None = None
    bus: str | None = None  # its PCI address, as the kernel logs it: "0000:3b:00"
    memory: int | None = None  # bytes
    limits: dict[str, int] = {}
    health: Health | None = None
    tests: list[KnownAnswer] = []


class Check(Struct, kw_only=True):
    """One of firstfault's own checks, and whether it can run here."""

    name: str
    available: bool
    detail: str | None = None  # what it would use, or what is missing
    fix: str | None = None


class Machine(Struct, kw_only=True):
    devices: list[Device] = []
    libraries: dict[str, str] = {}  # the file that each name would load
    checks: list[Check] = []
