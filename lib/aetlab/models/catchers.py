"""Small changes to what a user's module computes, made by catching torch's functions as it calls them."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_CASTS = {Tensor.to, Tensor.type, Tensor.half, Tensor.bfloat16, Tensor.double, Tensor.byte, Tensor.int, Tensor.long}
_SQUASHES = {F.softmax, torch.softmax, Tensor.softmax, F.sigmoid, torch.sigmoid, Tensor.sigmoid}
_STAIRS = {getattr(owner, name) for owner in (torch, Tensor) for name in ("round", "floor", "ceil", "trunc", "sign")}


class InFloat32(TorchFunctionMode):
    """Its weights are float32 here, so its inputs stay so too. Also remembers the last softmax or sigmoid."""

    _last: tuple[Tensor, Tensor] | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in _SQUASHES and args and result.ndim <= 2:
            self._last = args[0], result
        elif function in _CASTS and isinstance(result, Tensor) and result.dtype not in (args[0].dtype, torch.float32):
            return args[0].to(result.device, torch.float32) if result.is_floating_point() else result
        return result

    def before_squashing(self, outputs: Tensor) -> Tensor:
        """The logits behind probabilities. A logarithm would not bring back those that have underflowed."""
        last, self._last = self._last, None
        is_last = last and outputs.data_ptr() == last[1].data_ptr() and outputs.numel() == last[1].numel()
        return last[0] if last and is_last else outputs


class StraightThrough(TorchFunctionMode):
    """Rounding and casts to integers keep their values, and pass the gradient on as if they were not there."""

    def __init__(self) -> None:
        super().__init__()
        self._floats: dict[int, tuple[Tensor, Tensor]] = {}  # Integer tensors by id, each with its stand-in.

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, first = function(*args, **(kwargs or {})), args[0] if args else None
        if not isinstance(result, Tensor) or not isinstance(first, Tensor):
            return result
        if id(first) in self._floats and result.is_floating_point():
            return function(self._floats[id(first)][1], *args[1:], **(kwargs or {}))
        if first.requires_grad and function in _STAIRS:
            return result.detach() + (first - first.detach())
        if first.requires_grad and function in _CASTS and not result.is_floating_point():
            self._floats[id(result)] = result, result.to(first.dtype) + (first - first.detach())
        return result
