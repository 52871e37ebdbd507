"""List the versions, devices, switches and variables that can change a PyTorch program's results."""

import os
import platform
import re
import sys

import torch

from .rows import uses_tf32

_LIBRARIES = (
    "torch numpy triton transformers peft accelerate diffusers timm torchvision torchaudio lightning pytorch_lightning"
    " deepspeed flash_attn xformers bitsandbytes tokenizers datasets scipy PIL cv2"
)
_VARIABLES = re.compile(
    r"(CUDA|CUBLAS|CUDNN|NVIDIA|NCCL|TORCH|PYTORCH|TRITON|OMP_|MKL|ONEDNN|DNNL|ATEN|HIP|ASCEND)|PYTHONHASHSEED$"
)
# Secrets, and what differs from run to run without changing a result.
_LEFT_OUT = re.compile(
    r"KEY|TOKEN|SECRET|PASS|AUTH|CREDENTIAL|_DIR$|_FILE$|_PATH$|_PIPE$|COREDUMP|TORCHELASTIC|_TRACE_|_FR_|REQUIRE"
)


def describe() -> dict[str, str]:
    facts: dict[str, object] = {"Python": platform.python_version(), "processor": platform.machine()}
    facts |= {name: vars(module).get("__version__") for name in _LIBRARIES.split() if (module := sys.modules.get(name))}
    facts["CPU instructions"] = torch.backends.cpu.get_cpu_capability()
    facts["threads"] = torch.get_num_threads()
    facts["default dtype"] = torch.get_default_dtype()
    facts["deterministic algorithms"] = torch.are_deterministic_algorithms_enabled()
    if torch.cuda.is_initialized():
        backends = torch.backends
        facts |= {"GPU": torch.cuda.get_device_name(), "CUDA": torch.version.cuda or torch.version.hip}
        facts |= {"TF32 in matmul": uses_tf32(backends.cuda.matmul), "TF32 in cuDNN": uses_tf32(backends.cudnn)}
        facts |= {f"cudnn.{name}": getattr(backends.cudnn, name) for name in ("enabled", "benchmark", "deterministic")}
    facts |= {
        f"${name}": value for name, value in os.environ.items() if _VARIABLES.match(name) and not _LEFT_OUT.search(name)
    }
    return {name: str(value) for name, value in facts.items() if value is not None}
