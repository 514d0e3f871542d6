"""SmolVLM's image features, kept from writing a photo's caption until its true captions are weighed."""

import hashlib
from typing import Any

from torch import Tensor
from transformers.modeling_outputs import BaseModelOutputWithPooling

MOST_BYTES = 400_000_000  # About 2,700 images of SmolVLM-256M.


def encode_images_once(model: Any, seen: dict[bytes, Tensor]) -> None:
    """Its image encoder is most of the work of either. A GPU is better served by whole batches."""
    encode = model.get_image_features

    def of_one(pixels: Tensor, mask: Tensor) -> Tensor:
        name = hashlib.sha256(pixels.numpy().tobytes() + mask.numpy().tobytes()).digest()
        if name in seen:
            return seen[name]
        (features,) = encode(pixels[None], mask[None], return_dict=True).pooler_output
        if len(seen) * features.nbytes < MOST_BYTES:  # They come back in the same order, so the first ones stay.
            seen[name] = features
        return features

    def get_image_features(pixel_values: Tensor, pixel_attention_mask: Tensor | None = None, **options: Any) -> Any:
        if pixel_attention_mask is None or not pixel_values.is_cpu:
            return encode(pixel_values, pixel_attention_mask, **options)
        return BaseModelOutputWithPooling(
            pooler_output=list(map(of_one, pixel_values, pixel_attention_mask, strict=True))
        )

    model.get_image_features = get_image_features
