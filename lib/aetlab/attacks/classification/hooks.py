"""Temporary changes to a vision transformer's backward pass. Each leaves the model as it found it."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from aetlab.models.model import Model
from aetlab.support.errors import AetlabError

# Exact classes: a subclass or a namesake may attend in a way that these hooks would miss.
_PLAIN_TIMM = {"timm.models.vision_transformer.VisionTransformer", "timm.models.deit.VisionTransformerDistilled"}
_NETWORKS = {
    *_PLAIN_TIMM,
    "timm.models.pit.PoolingVisionTransformer",
    "timm.models.cait.Cait",
    "timm.models.visformer.Visformer",
    "transformers.models.vit.modeling_vit.ViTForImageClassification",
    "transformers.models.deit.modeling_deit.DeiTForImageClassification",
    "transformers.models.deit.modeling_deit.DeiTForImageClassificationWithTeacher",
}
_BLOCKS = {
    "timm.models.vision_transformer.Block",
    "timm.models.cait.LayerScaleBlock",
    "timm.models.cait.LayerScaleBlockClassAttn",
    "timm.models.visformer.Block",
    "transformers.models.vit.modeling_vit.ViTLayer",
    "transformers.models.deit.modeling_deit.DeiTLayer",
}
_QUERY_AND_KEY = {
    "timm.layers.attention.Attention": ("qkv",),
    "timm.models.cait.TalkingHeadAttn": ("qkv",),
    "timm.models.cait.ClassAttn": ("q", "k"),
    "timm.models.visformer.Attention": ("qkv",),
    "transformers.models.vit.modeling_vit.ViTAttention": ("q_proj", "k_proj"),
    "transformers.models.deit.modeling_deit.DeiTAttention": ("q_proj", "k_proj"),
}


def _kind(module: object) -> str:
    return f"{type(module).__module__}.{type(module).__name__}"


def _attention(block: Any) -> Any:
    return getattr(block, "attn", None) or getattr(block, "attention", None)


def _network(model: Model) -> Any:
    found = [module for module in model.module.modules() if _kind(module) in _NETWORKS]
    return found[0] if len(found) == 1 and getattr(found[0], "attn_pool", None) is None else None


def _hookable_blocks(model: Model) -> list[Any]:
    network = _network(model)
    found = [m for m in network.modules() if _kind(m) in _BLOCKS and _attention(m)] if network else []
    return found if all(_kind(_attention(block)) in _QUERY_AND_KEY for block in found) else []


def can_hook(model: Model) -> bool:
    return all(map(_hookable_blocks, model.members))


def blocks(model: Model, method: str) -> list[Any]:
    """The blocks that have attention. An architecture that cannot be hooked is refused."""
    if not can_hook(model):
        raise AetlabError(
            f"{method} cannot hook {model.name}. Its sources are ViT, DeiT, PiT, CaiT and Visformer. "
            "fgsm, bim, mi, sim and swift take any classifier."
        )
    return [block for member in model.members for block in _hookable_blocks(member)]


def _values_only(projection: Any, tokens: Tensor) -> Tensor:
    """A joint query, key and value projection whose backward pass is a third of the usual."""
    apply, axis = (F.conv2d, 1) if isinstance(projection, nn.Conv2d) else (F.linear, -1)
    cut, weight, bias = len(projection.weight) // 3 * 2, projection.weight, projection.bias
    parts = [(tokens.detach(), slice(cut)), (tokens, slice(cut, None))]
    return torch.cat([apply(x, weight[rows], None if bias is None else bias[rows]) for x, rows in parts], axis)


@contextlib.contextmanager
def constant_attention(model: Model) -> Iterator[None]:
    """Pay No Attention. Detaching queries and keys makes the weights constants, and keeps the fused kernel."""
    with contextlib.ExitStack() as undo:
        for attention in map(_attention, blocks(model, "PNA")):
            for name in _QUERY_AND_KEY[_kind(attention)]:
                projection = getattr(attention, name)
                if name == "qkv":
                    projection.forward = functools.partial(_values_only, projection)
                    undo.callback(delattr, projection, "forward")
                else:
                    undo.enter_context(projection.register_forward_pre_hook(lambda _, given: given[0].detach()))
        yield


def _damp(factor: float, _: nn.Module, __: Any, output: Any) -> Any:
    if isinstance(output, tuple):
        return (_damp(factor, _, __, output[0]), *output[1:])
    return output.detach() + factor * (output - output.detach())


@contextlib.contextmanager
def damped_branches(model: Model, factor: float) -> Iterator[None]:
    """The Skip Gradient Method: less gradient through attention and MLP, and all of it through the skips."""
    with contextlib.ExitStack() as undo:
        for block in blocks(model, "SGM"):
            for branch in (_attention(block), block.mlp):
                undo.enter_context(branch.register_forward_hook(functools.partial(_damp, factor)))
        yield


@contextlib.contextmanager
def block_outputs(model: Model) -> Iterator[list[Tensor]]:
    """Collects the output of each block of the next pass. As upstream, not CaiT's class-attention blocks."""
    outputs: list[Tensor] = []
    with contextlib.ExitStack() as undo:
        for block in blocks(model, "TAP"):
            if not _kind(block).endswith("ClassAttn"):
                undo.enter_context(block.register_forward_hook(lambda _, __, output: outputs.append(output)))
        yield outputs


def _block_before_class_tokens(model: Model) -> Any:
    """The last block, if the logits read only its class tokens."""
    network = _network(model)
    kind = _kind(network)
    if kind.startswith("transformers.") or (kind in _PLAIN_TIMM and network.global_pool == "token"):
        return next((m for m in reversed(list(network.modules())) if _kind(m) in _BLOCKS), None)
    return None


@contextlib.contextmanager
def lean_last_block(model: Model) -> Iterator[None]:
    """Where the logits come from the class tokens, the last block's dense layers skip the patches. Exact."""
    lengths = []

    def keep_class_tokens(_: nn.Module, given: tuple[Tensor]) -> Tensor:
        lengths.append(given[0].shape[1])
        return given[0][:, :4]  # Two at most are read. Four rows round as any larger number would.

    def restore_length(_: nn.Module, __: Any, output: Tensor) -> Tensor:
        return F.pad(output, (0, 0, 0, lengths.pop() - output.shape[1]))

    with contextlib.ExitStack() as undo:
        for block in filter(None, map(_block_before_class_tokens, model.members)):
            attention = _attention(block)
            for layer in (getattr(attention, "o_proj", None) or attention.proj, block.mlp):
                undo.enter_context(layer.register_forward_pre_hook(keep_class_tokens))
                undo.enter_context(layer.register_forward_hook(restore_length))
        yield
