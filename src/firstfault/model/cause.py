"""A verdict's enums: outcome, certainty and cause."""

from enum import Enum


class Word(str, Enum):
    """A string enum whose members equal, and print as, their text in the JSON."""

    def __str__(self) -> str:
        return str(self.value)


class Outcome(Word):
    FAULT = "fault"
    CLEAN = "clean"
    INCONCLUSIVE = "inconclusive"


class Certainty(Word):
    OBSERVED = "observed"  # the device or a log says so
    INFERRED = "inferred"  # it follows from a rule, which the claim names
    CONFIRMED = "confirmed"  # a replay failed the same way


class Action(Word):
    """What a next step asks of firstfault itself, so that a command can drop the advice that it has just followed."""

    RUN = "run"
    GUARD = "guard"
    CAPTURE = "capture"
    RACES = "races"
    DIAGNOSE = "diagnose"
    REPLAY = "replay"


class Cause(Word):
    # The kernel
    ILLEGAL_ADDRESS = "illegal-address"
    MISALIGNED_ADDRESS = "misaligned-address"
    ILLEGAL_INSTRUCTION = "illegal-instruction"
    DEVICE_ASSERT = "device-assert"
    DATA_RACE = "data-race"
    UNINITIALIZED_READ = "uninitialized-read"
    NON_FINITE = "non-finite"
    WRONG_RESULT = "wrong-result"
    # The launch
    LAUNCH_CONFIG = "launch-config"
    LAUNCH_RESOURCES = "launch-resources"
    INVALID_API_USE = "invalid-api-use"
    DEVICE_OUT_OF_MEMORY = "device-out-of-memory"
    KERNEL_TIMEOUT = "kernel-timeout"
    DEVICE_HANG = "device-hang"
    # The set-up
    NO_DEVICE = "no-device"
    DRIVER_MISMATCH = "driver-mismatch"
    ARCH_MISMATCH = "arch-mismatch"
    LIBRARY_MISMATCH = "library-mismatch"
    BUILD_FAILURE = "build-failure"
    # The hardware
    MEMORY_HARDWARE = "memory-hardware"
    INTERCONNECT = "interconnect"
    THERMAL_POWER = "thermal-power"
    DEVICE_LOST = "device-lost"
    # The job
    COLLECTIVE_TIMEOUT = "collective-timeout"
    COLLECTIVE_MISMATCH = "collective-mismatch"
    DEADLOCK = "deadlock"
    HOST_HANG = "host-hang"
    NETWORK = "network"
    HOST_EXCEPTION = "host-exception"
    HOST_CRASH = "host-crash"
    HOST_OUT_OF_MEMORY = "host-out-of-memory"
    HOST_LIMIT = "host-limit"
    KILLED = "killed"
    # Unknown
    UNKNOWN_DEVICE_ERROR = "unknown-device-error"


BAD_ACCESSES = frozenset({Cause.ILLEGAL_ADDRESS, Cause.MISALIGNED_ADDRESS})
# What a kernel raises by its own instructions.
KERNEL_EXCEPTIONS = BAD_ACCESSES | {Cause.ILLEGAL_INSTRUCTION, Cause.DEVICE_ASSERT}
HANGS = frozenset({Cause.DEVICE_HANG, Cause.KERNEL_TIMEOUT})
# What ends a running kernel, through no fault of the hardware's.
ENDS_A_KERNEL = KERNEL_EXCEPTIONS | {Cause.KERNEL_TIMEOUT, Cause.UNKNOWN_DEVICE_ERROR}
IN_A_KERNEL = ENDS_A_KERNEL | HANGS
HARDWARE = frozenset({Cause.MEMORY_HARDWARE, Cause.INTERCONNECT, Cause.THERMAL_POWER, Cause.DEVICE_LOST})
# Whoever reports one of these is seldom the process at fault.
ABOUT_PEERS = frozenset({Cause.COLLECTIVE_TIMEOUT, Cause.NETWORK})
# How a process fails with no word of the device, which a silent fault there can also come to.
HOST_FAILURES = frozenset({Cause.HOST_EXCEPTION, Cause.HOST_CRASH, Cause.KILLED})
BAD_VALUES = frozenset({Cause.NON_FINITE, Cause.WRONG_RESULT})
