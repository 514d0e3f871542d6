"""The best rate of matrix products that this machine has. For reports and estimates, never for choosing a route."""

import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from aetlab.models.fast.products import Matrix, integer_product

INPUTS, OUTPUTS = 768, 3072  # A ViT-B's widest layer.


def _routes(device: str, precision: str, count: int) -> list[Callable[[], Tensor]]:
    if precision == "int8":
        multiply = integer_product(torch.ones(OUTPUTS, INPUTS), torch.ones(OUTPUTS))
        whole = torch.ones(count, INPUTS, dtype=torch.uint8)
        return [lambda: multiply(whole)]
    kind = {"device": device, "dtype": getattr(torch, precision)}
    rows, weight = torch.randn(count, INPUTS, **kind), torch.randn(OUTPUTS, INPUTS, **kind)
    matrix, image, filters = Matrix(weight), rows[None, None].permute(0, 3, 1, 2), weight[..., None, None]
    # The convolution is the fastest on some processors, but several times slower at other sizes, so no pass uses it.
    return [lambda: F.linear(rows, weight), lambda: matrix.times(rows), lambda: F.conv2d(image, filters)]


def matmul_rate(device: str, precision: str, tries: int = 4) -> float:
    """In FLOP/s, by the fastest of the routes."""
    count, times = 1024 if device == "cpu" else 32768, []
    for product in _routes(device, precision, count) * tries:
        began = time.perf_counter()
        result = product()
        result[(0,) * result.ndim].item()  # Reading a value waits for the device.
        times.append(time.perf_counter() - began)
    return 2 * count * INPUTS * OUTPUTS / min(times)
