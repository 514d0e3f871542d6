"""CLIP's own blocks, run without the work that the pooled feature does not need. Exact up to rounding."""

from typing import Any

import torch
import torch.nn.functional as F
from open_clip.model import CLIP
from open_clip.transformer import QuickGELU, ResidualAttentionBlock, VisionTransformer
from torch import Tensor, nn

from aetlab.models.pixels import as_patches

QUICK_GELU_SCALE = 1.702


def _is_plain(transformer: Any) -> bool:
    return all(type(block) is ResidualAttentionBlock for block in getattr(transformer, "resblocks", [None]))


def fits_image(network: Any) -> bool:
    visual = network.visual
    return (
        type(visual) is VisionTransformer
        and _is_plain(visual.transformer)
        and visual.attn_pool is None
        and visual.pool_type == "tok"
        and visual.proj is not None
    )


def fits_text(network: Any) -> bool:
    return (
        type(network) is CLIP
        and _is_plain(network.transformer)
        and network.attn_mask is not None  # Causal, so that a token depends on its prefix alone.
        and network.text_pool_type == "argmax"
        and isinstance(network.text_projection, nn.Parameter)
    )


@torch.no_grad()
def fuse_quick_gelu(network: nn.Module) -> None:
    """x·σ(kx) = SiLU(kx)/k. With k moved into the weights around it, three kernels become one."""
    for block in network.modules():
        mlp: Any = getattr(block, "mlp", None)
        if type(block) is ResidualAttentionBlock and isinstance(mlp.gelu, QuickGELU):
            mlp.c_fc.weight *= QUICK_GELU_SCALE
            mlp.c_fc.bias *= QUICK_GELU_SCALE
            mlp.c_proj.weight /= QUICK_GELU_SCALE
            mlp.gelu = nn.SiLU()


def _finish_block(block: Any, tokens: Tensor, attended: Tensor) -> Tensor:
    tokens = tokens + block.ls_1(attended)
    return tokens + block.ls_2(block.mlp(block.ln_2(tokens)))


def encode_image(visual: Any, images: Tensor) -> Tensor:
    tokens = F.linear(as_patches(images, visual.patch_size[0]).flatten(1, 2), visual.conv1.weight.flatten(1))
    tokens = torch.cat([visual.class_embedding.expand(len(tokens), 1, -1), tokens], dim=1)
    tokens = visual.ln_pre(tokens + visual.positional_embedding)
    *blocks, last = visual.transformer.resblocks
    for block in blocks:
        tokens = _finish_block(block, tokens, block.attn(block.ln_1(tokens)))
    tokens = _enough_rows(tokens)
    pooled = _finish_block(last, tokens[:, 0], _class_attention(last.attn, last.ln_1(tokens)))
    return (visual.ln_post(pooled) @ visual.proj)[: len(images)]


def _enough_rows(batch: Tensor) -> Tensor:
    """MKL rounds a few rows differently unless they come in fours, and sign steps amplify rounding."""
    return torch.cat([batch, *[batch[:1]] * (-len(batch) % 4)]) if batch.is_cpu and len(batch) < 12 else batch


def _class_attention(attention: Any, tokens: Tensor) -> Tensor:
    """Attention for the class token alone. With one query, keys and values need never be formed."""
    heads = attention.num_heads
    to_query, to_key, to_value = attention.in_proj_weight.unflatten(0, (3, heads, -1))
    query_bias, _, value_bias = attention.in_proj_bias.view(3, heads, -1)  # Softmax ignores the key's.
    query = torch.einsum("nd,hed->nhe", tokens[:, 0], to_query) + query_bias
    probe = torch.einsum("nhe,hed->nhd", query * attention.scale, to_key)
    gathered = (probe @ tokens.mT).softmax(-1) @ tokens
    return attention.out_proj((torch.einsum("nhd,hed->nhe", gathered, to_value) + value_bias).flatten(1))


def encode_text(network: Any, rows: list[list[int]]) -> Tensor:
    """Each distinct prefix is computed once: no padding, and variants of a caption share their start."""
    prefixes: dict[tuple[int, int, int], int] = {}
    paths = []
    for row in rows:
        path = [-1]
        for position, token in enumerate(row):
            path.append(prefixes.setdefault((path[-1], token, position), len(prefixes)))
        paths.append(path[1:])
    width = -(-max(map(len, paths)) // 16) * 16  # Whole vectors, so that a sum rounds alike in any batch.
    slot_of = {p: row * width + i for row, path in enumerate(paths) for i, p in enumerate(path)}

    device = network.positional_embedding.device
    grid = torch.tensor([path + path[-1:] * (width - len(path)) for path in paths], device=device)
    slots = torch.tensor([slot_of[prefix] for prefix in range(len(prefixes))], device=device)
    _, ids, positions = torch.tensor(list(prefixes), device=device).T
    states = network.token_embedding(ids) + network.positional_embedding[positions]
    states, slots = _enough_rows(states), _enough_rows(slots)
    blocks = network.transformer.resblocks
    for block in blocks:
        attention = block.attn
        packed = F.linear(block.ln_1(states), attention.in_proj_weight, attention.in_proj_bias)
        query, key, value = F.embedding(grid, packed).unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2).flatten(2)
        if block is blocks[-1]:  # Only each caption's last token is read.
            ends = _enough_rows(grid[:, -1])
            states, slots = states[ends], slots[ends]
        states = _finish_block(block, states, attention.out_proj(attended.flatten(0, 1)[slots]))
    return (network.ln_final(states) @ network.text_projection)[: len(paths)]
