"""Which device and precision to use. Read from the processor and never timed, so that runs repeat."""

import functools
import os

import torch

from aetlab.errors import AetlabError


def default_device() -> str:
    if chosen := os.environ.get("AETLAB_DEVICE"):
        return chosen
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


@functools.cache
def cpu_has(instructions: str) -> bool:
    """Whether oneDNN can use these x86 instructions. Arm and Apple keep their own libraries."""
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get(instructions))


def chosen_precision(wanted: str = "auto", compile: bool = False) -> str:
    """`auto` is bfloat16 only where that is native. Emulated, it is several times slower than float32."""
    on_cpu = default_device() == "cpu"
    has_int8 = on_cpu and cpu_has("avx2") and not compile
    if wanted == "int8" and not has_int8:
        raise AetlabError("precision=int8 needs an x86 CPU with AVX2, and compile=false. Use precision=auto.")
    if wanted != "auto":
        return wanted
    if default_device().startswith("cuda"):
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    if on_cpu and cpu_has("avx512_bf16"):
        return "bfloat16"
    return "int8" if has_int8 else "float32"
