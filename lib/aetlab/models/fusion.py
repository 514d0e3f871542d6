"""Models that rerank with cross-attention (ALBEF, TCL, BLIP), on transformers' BERT layers.

Captions run as one flat list of tokens, so there is no padding, and all those that are matched with an
image share its keys and values.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from aetlab.models.memory import in_parts

CPU_CAPTIONS_PER_PASS = 128
GPU_CAPTIONS_PER_PASS = 2048


def _heads(attention: Any, states: Tensor) -> Tensor:
    return states.unflatten(-1, (attention.num_attention_heads, -1)).transpose(-2, -3)


def keys_and_values(layers: Sequence[Any], image_tokens: Tensor) -> list[tuple[Tensor, Tensor]]:
    blocks = [layer.crossattention.self for layer in layers]
    image = image_tokens[None]
    return [(_heads(block, block.key(image)), _heads(block, block.value(image))) for block in blocks]


def run_layers(
    layers: Sequence[Any],
    texts: Sequence[Tensor],
    image: Sequence[tuple[Tensor, Tensor]] | None = None,
    first_only: bool = False,
) -> Tensor:
    """The states of all the texts' tokens, end to end, or with `first_only` those of each [CLS]."""
    states = torch.cat(list(texts))
    lengths = torch.tensor([len(text) for text in texts])
    starts, steps = lengths.cumsum(0) - lengths, torch.arange(int(lengths.max()))
    real = steps < lengths[:, None]
    layout = (starts, real, (starts[:, None] + steps) * real, real.flatten().nonzero()[:, 0])
    starts, real, grid, slots = (part.to(states.device) for part in layout)
    for index, layer in enumerate(layers):
        block = layer.attention.self
        key, value = (_heads(block, F.embedding(grid, part(states))) for part in (block.key, block.value))
        if first_only and index == len(layers) - 1:
            states, grid, slots = states[starts], *_one_token_each(len(texts), states.device)
        query = _heads(block, F.embedding(grid, block.query(states)))
        attended = F.scaled_dot_product_attention(query, key, value, real[:, None, None])
        states = layer.attention.output(attended.transpose(1, 2).flatten(2).flatten(0, 1)[slots], states)
        if image is not None:
            block = layer.crossattention.self
            attended = F.scaled_dot_product_attention(_heads(block, block.query(states)[None]), *image[index])
            states = layer.crossattention.output(attended[0].transpose(0, 1).flatten(1), states)
        states = layer.output(layer.intermediate(states), states)
    return states


def _one_token_each(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    slots = torch.arange(count, device=device)
    return slots[:, None], slots


def embed(embeddings: nn.Module, ids: Sequence[Sequence[int]]) -> list[Tensor]:
    padded = nn.utils.rnn.pad_sequence([torch.tensor(row) for row in ids], batch_first=True)
    states = embeddings(input_ids=padded.to(next(embeddings.parameters()).device))
    return [row_states[: len(row)] for row_states, row in zip(states, ids, strict=True)]


class Reranker(nn.Module):
    vision_proj: nn.Module
    text_proj: nn.Module
    itm_head: nn.Linear

    def image_tokens(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def text_tokens(self, captions: list[str]) -> list[Tensor]:
        """What each caption brings to the fusion layers."""
        raise NotImplementedError

    def text_state(self, captions: list[str]) -> Tensor:
        raise NotImplementedError

    def fusion_layers(self) -> Sequence[Any]:
        raise NotImplementedError

    def image_state(self, images: Tensor) -> Tensor:
        return self.image_tokens(images)[:, 0]

    def encode_image(self, images: Tensor) -> Tensor:
        return self.vision_proj(self.image_state(images))

    def encode_text(self, captions: list[str]) -> Tensor:
        return self.text_proj(self.text_state(captions))

    def match(self, image_tokens: Tensor, texts: Sequence[Tensor]) -> Tensor:
        """The matching logit of one image with each text."""
        layers = self.fusion_layers()
        image = keys_and_values(layers, image_tokens)
        size = CPU_CAPTIONS_PER_PASS if image_tokens.is_cpu else GPU_CAPTIONS_PER_PASS
        states = in_parts(lambda part: run_layers(layers, part, image, True), list(texts), size)
        return self.itm_head(torch.stack(states))[:, 1]
