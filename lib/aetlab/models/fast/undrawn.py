"""Builds a network without drawing the random weights that a checkpoint is about to replace."""

from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_DRAWS = {Tensor.uniform_, Tensor.normal_, nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_}


class Undrawn(TorchFunctionMode):
    """Parameters keep whatever their memory held, so the load that follows must be strict."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function in _DRAWS and isinstance(target := args[0] if args else kwargs["tensor"], nn.Parameter):
            return target
        return function(*args, **kwargs)
