"""Which device and precision to use. Read from the processor and never timed, so that runs repeat."""

import functools
import os
import re

import torch

from aetlab.support.errors import AetlabError


def default_device() -> str:
    if chosen := os.environ.get("AETLAB_DEVICE"):
        return chosen
    if problem := _gpu_problem():
        raise AetlabError(
            f"{problem}. Install a torch that suits it (see docs/scale.md), or set AETLAB_DEVICE=cpu to do without."
        )
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


@functools.cache
def _gpu_problem() -> str | None:
    """Why a GPU that is there cannot be used. A run that fell to the CPU in silence could take weeks."""
    if not torch.version.cuda or not torch.cuda.device_count():  # The driver counts them, even if it is too old.
        return None
    if not torch.cuda.is_available():
        return f"This machine's NVIDIA driver does not work with torch {torch.__version__}"
    built = [int(number) for name in torch.cuda.get_arch_list() for number in re.findall(r"\d+", name)]
    major, minor = torch.cuda.get_device_capability()
    if 10 * major + minor < min(built, default=0):
        return f"torch {torch.__version__} has no kernels for a GPU as old as this {torch.cuda.get_device_name()}"
    return None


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
