"""The kinds of event that Ascend's code tests or adds. signatures/rules.toml gives their meanings."""

from firstfault.model.cause import Word


class NpuKind(Word):
    EXACT = "npu"
    VAGUE = "npu-vague"
    STAGE = "npu-stage"
    VICTIM = "npu-victim"
    HARDWARE = "npu-hardware"
    LINK = "npu-link"
    REMOTE = "npu-remote"
    AI_CORE = "aicore"
