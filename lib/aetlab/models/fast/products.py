"""Products with a frozen matrix, which is cast, packed or quantised once for each route that is used."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from aetlab.models.fast.hardware import cpu_has

# With AVX2 alone, MKL is near the processor's peak, but it packs the weights anew for every product.
ROWS_THAT_REPAY_PACKING = 48
TYPICAL_ROWS = 1024
# AVX2 adds two 8-bit products in 16 bits, which overflows unless the weights keep to 7.
WEIGHT_LEVELS, ROW_LEVELS, ROW_ZERO = 63, 127, 128

Product = Callable[[Tensor, Tensor | None], Tensor]  # (rows, bias), as `F.linear` takes them.


def _packed(weight: Tensor) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TYPICAL_ROWS)
    return lambda rows, bias: torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")


def _largest(rows: Tensor) -> Tensor:
    """Each row's greatest magnitude. Two reductions cost less than `abs`, which writes a copy."""
    return torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True))


def integer_product(levels: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """With weights that are whole `levels` times `scales`, for rows of bytes in which `ROW_ZERO` means zero."""
    packed = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8).contiguous(), [TYPICAL_ROWS, levels.shape[1]])
    zeros = torch.zeros(len(levels), dtype=torch.long)
    unshift = -ROW_ZERO * levels.sum(1) * scales  # As a bias, which is faster than naming a zero point.
    return lambda rows: torch.ops.onednn.qlinear_pointwise(
        rows, 1.0, 0, packed, scales, zeros, unshift, 1.0, 0, torch.float32, "none", [], ""
    )


def _quantised(weight: Tensor) -> Product:
    """Each row of either matrix has a scale of its own, so no image affects another."""
    smallest = torch.finfo(weight.dtype).tiny
    scales = (_largest(weight) / WEIGHT_LEVELS).clamp(min=smallest)
    multiply = integer_product((weight / scales).round_(), scales.flatten())

    def product(rows: Tensor, bias: Tensor | None) -> Tensor:
        step = _largest(rows) / ROW_LEVELS
        shifted = (rows * (1 / step.clamp(min=smallest))).add_(ROW_ZERO + 0.5)
        result = multiply(shifted.short().byte())  # Two casts are faster than one.
        return result.mul_(step) if bias is None else torch.addcmul(bias, result, step, out=result)

    return product


class Matrix:
    """A frozen weight (outputs, inputs), with the forms of it that have been needed so far."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight.detach()
        self._casts: dict[torch.dtype, Tensor] = {}
        self._products: dict[tuple[Callable[[Tensor], Product], torch.dtype], Product] = {}

    @functools.cached_property
    def transposed(self) -> Matrix:
        """For the backward pass."""
        return Matrix(self.weight.T)

    def cast(self, dtype: torch.dtype) -> Tensor:
        if dtype not in self._casts:
            self._casts[dtype] = self.weight.to(dtype)
        return self._casts[dtype]

    def times(self, inputs: Tensor, bias: Tensor | None = None, in_int8: bool = False) -> Tensor:
        """`F.linear` in the inputs' own type, or rounded to 8 bits. It records no gradient."""
        if not in_int8 and not packing_pays(inputs):
            return F.linear(inputs, self.cast(inputs.dtype), bias)
        route = _quantised if in_int8 else _packed
        if (route, inputs.dtype) not in self._products:
            self._products[route, inputs.dtype] = route(self.weight.to(inputs.dtype))
        return self._products[route, inputs.dtype](inputs.contiguous(), bias)


def packing_pays(inputs: Tensor) -> bool:
    """MKL leaves most of an AMD processor's AVX-512 unused."""
    if not inputs.is_cpu or not cpu_has("avx2"):
        return False
    if inputs.dtype != torch.float32:
        return inputs.dtype == torch.bfloat16 and cpu_has("avx512_bf16")
    return cpu_has("avx512_f") or inputs.numel() < ROWS_THAT_REPAY_PACKING * inputs.shape[-1]
