"""Counts the operations in matrix products and convolutions, by the precision that they run at."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

_PRECISIONS = {torch.float32: "float32", torch.bfloat16: "bfloat16", torch.uint8: "int8"}


class _FlopCounter(TorchDispatchMode):
    """torch's own `FlopCounterMode` also tracks modules, which fails under `autograd.grad`."""

    def __init__(self) -> None:
        super().__init__()
        self.flop: Counter[str] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ in ("_linear_pointwise", "qlinear_pointwise"):
            self.flop[_PRECISIONS[args[0].dtype]] += 2 * result.numel() * args[0].shape[-1]
        elif (count := flop_registry.get(func.overloadpacket)) and args[0].dtype in _PRECISIONS:
            self.flop[_PRECISIONS[args[0].dtype]] += count(*args, **(kwargs or {}), out_val=result)
        return result


@contextlib.contextmanager
def counting_flop() -> Iterator[Counter[str]]:
    """Attention runs unfused within this block, so that its products can be seen."""
    cuda = torch.backends.cuda
    allowed = cuda.fp16_bf16_reduction_math_sdp_allowed()
    cuda.allow_fp16_bf16_reduction_math_sdp(True)  # Or they would turn to float32, as the fused ones do not.
    try:
        with sdpa_kernel(SDPBackend.MATH), _FlopCounter() as counter:
            yield counter.flop
    finally:
        cuda.allow_fp16_bf16_reduction_math_sdp(allowed)
