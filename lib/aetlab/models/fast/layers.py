"""Sends a model's dense layers down the fast routes, by catching torch's functions as the model calls them.

No module is replaced, so any architecture gets them, and hooks work as they did.
"""

import contextlib
import math
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from aetlab.models.fast.products import Matrix, packing_pays
from aetlab.models.pixels import as_patches

LEAST_SIDE = 128  # Smaller matrices gain less than it costs to catch them.
LEAST_PATCH = 4
MOST_PLAIN_TOKENS = 640  # Unfused attention keeps its weights, which grow with the square of this.

_matrices: dict[int, dict[tuple[Any, ...], Matrix]] = {}  # By a parameter's id, and the part of it that is used.
_rounding: ContextVar[str | None] = ContextVar("rounding", default=None)


def is_large(weight: Tensor) -> bool:
    return weight.ndim > 1 and len(weight) >= LEAST_SIDE and weight.numel() >= LEAST_SIDE * len(weight)


@contextlib.contextmanager
def fast_layers(int8: str = "none") -> Iterator[None]:
    """`int8` names the products over tokens that are rounded to 8 bits: `none`, `backward` or `all`."""
    with contextlib.nullcontext() if _rounding.get() else _Catcher():
        token = _rounding.set(int8)
        try:
            yield
        finally:
            _rounding.reset(token)


def _matrix(weight: Tensor) -> Matrix | None:
    """None unless it is a large frozen parameter, or a part of one."""
    owner = weight if weight._base is None else weight._base
    if type(owner) is not nn.Parameter or owner.requires_grad or owner.dtype != torch.float32 or not is_large(weight):
        return None
    if id(owner) not in _matrices:
        _matrices[id(owner)] = {}
        weakref.finalize(owner, _matrices.pop, id(owner))
    parts, part = _matrices[id(owner)], (owner._version, weight.data_ptr(), weight.shape, weight.stride())
    if part not in parts:
        if any(version != owner._version for version, *_ in parts):
            parts.clear()
        parts[part] = Matrix(weight.detach().flatten(1))
    return parts[part]


def _type_of_pass(inputs: Tensor) -> torch.dtype:
    device = inputs.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else inputs.dtype


def _needs_torchs_own_graph() -> bool:
    """`torch.func` transforms each operation, and a checkpoint runs its block again where nothing is caught."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(False)
    return hooks is not None or torch._C._are_functorch_transforms_active()


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, matrix: Matrix, bias: Tensor | None, int8: str) -> Tensor:
        context.matrix, context.in_int8 = matrix, int8 != "none"
        return matrix.times(inputs, bias, int8 == "all").detach()  # As a view, it could not be changed in place.

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        if torch.is_grad_enabled():  # A gradient of this gradient is wanted.
            return gradient @ context.matrix.cast(gradient.dtype), None, None, None
        return context.matrix.transposed.times(gradient, None, context.in_int8), None, None, None


def _dense(inputs: Tensor, matrix: Matrix, bias: Tensor | None) -> Tensor:
    dtype = _type_of_pass(inputs)
    inputs, bias = inputs.to(dtype).contiguous(), None if bias is None else bias.to(dtype)
    # A head's gradient is one large value among many small ones, which 8 bits would lose.
    int8 = _rounding.get() if inputs.ndim > 2 and dtype == torch.float32 else "none"
    if (int8 == "none" and not packing_pays(inputs)) or (bias is not None and bias.requires_grad):
        return F.linear(inputs, matrix.cast(dtype), bias)
    if inputs.requires_grad and torch.is_grad_enabled():
        return _Dense.apply(inputs, matrix, bias, int8)
    return matrix.times(inputs, bias, int8 == "all")


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    matrix = _matrix(weight)
    return _dense(input, matrix, bias) if matrix and input.numel() and not input.is_nested else None


def _convolution(
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    if (matrix := _matrix(weight)) is None:
        return None
    side = weight.shape[-1]
    tiles = weight.shape[-2] == side >= LEAST_PATCH and stride in (side, (side, side)) and groups == 1
    if not (tiles and padding in (0, (0, 0), "valid") and dilation in (1, (1, 1)) and input.ndim == 4):
        if (dtype := _type_of_pass(input)) == weight.dtype:
            return None
        return F.conv2d(input, matrix.cast(dtype).view(weight.shape), bias, stride, padding, dilation, groups)
    return _dense(as_patches(input, side), matrix, bias).permute(0, 3, 1, 2).contiguous()


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """A CPU's fused kernel is slow in bfloat16, and finds all three gradients when PNA wants only the values'."""
    values_only = value.requires_grad and not (query.requires_grad or key.requires_grad)
    simple = attn_mask is None and not (dropout_p or is_causal or enable_gqa) and key.shape[-2] <= MOST_PLAIN_TOKENS
    if not (query.is_cpu and simple and (values_only or _type_of_pass(query) == torch.bfloat16)):
        return None
    return ((query * (query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT).softmax(-1) @ value


def _gelu(input: Tensor, approximate: str = "none") -> Tensor | None:
    """(1 + tanh u) / 2 = σ(2u), and a CPU's tanh is the slower by far."""
    if approximate != "tanh" or input.requires_grad or not input.is_cpu or input.dtype != torch.float32:
        return None
    slope = math.sqrt(8 / math.pi)
    return input.square().mul_(0.044715 * slope).add_(slope).mul_(input).sigmoid_().mul_(input)


# Each returns None where torch's own function is the one to use.
_ROUTES: dict[Any, Callable[..., Tensor | None]] = {
    F.linear: _linear,
    F.conv2d: _convolution,
    F.gelu: _gelu,
    F.scaled_dot_product_attention: _attention,
}
_RAW_VALUES = (Tensor.data.__get__, Tensor.data.__set__)  # type: ignore[attr-defined]


class _Catcher(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return function(*args, **kwargs)
        if function in _ROUTES and not _needs_torchs_own_graph():
            if (result := _ROUTES[function](*args, **kwargs)) is not None:
                return result
        elif function is F.multi_head_attention_forward:
            with self:  # Its projections are called from within.
                return torch.overrides.redispatch_function(function, types, args, kwargs)
        elif function in _RAW_VALUES:  # An attack may change a weight that way, and its version would not tell.
            _matrices.get(id(args[0]), {}).clear()
        return function(*args, **kwargs)
