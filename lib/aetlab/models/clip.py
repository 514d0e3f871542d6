"""Any open_clip model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import open_clip
from PIL import Image
from torch import Tensor, nn

from aetlab.data.images import Frame
from aetlab.models import clip_lean
from aetlab.models.fast.undrawn import Undrawn
from aetlab.models.pixels import Normalise
from aetlab.support.errors import AetlabError


class Clip(nn.Module):
    def __init__(self, network: Any, tokenize: Callable[[list[str]], Tensor]) -> None:
        super().__init__()
        preprocess = network.visual.preprocess_cfg
        size = preprocess["size"]
        height, width = (size, size) if isinstance(size, int) else size
        if height != width or preprocess["resize_mode"] not in ("shortest", "squash"):
            raise AetlabError("Only models that crop or squash photos to a square are supported.")
        resample = Image.Resampling["BILINEAR" if preprocess["interpolation"] == "bilinear" else "BICUBIC"]
        self.frame = Frame(height, preprocess["resize_mode"] == "shortest", resample.value)
        self.normalise = Normalise(preprocess["mean"], preprocess["std"])
        self.network, self.tokenize = network, tokenize
        self.lean_image, self.lean_text = clip_lean.fits_image(network), clip_lean.fits_text(network)
        clip_lean.fuse_quick_gelu(network)
        if self.lean_image:
            self.patches = len(network.visual.positional_embedding)

    def encode_image(self, images: Tensor) -> Tensor:
        if self.lean_image:
            return clip_lean.encode_image(self.network.visual, self.normalise(images))
        return self.network.encode_image(self.normalise(images))

    def encode_text(self, captions: list[str]) -> Tensor:
        tokens = self.tokenize(captions)
        if self.lean_text:
            return clip_lean.encode_text(self.network, tokens)
        return self.network.encode_text(tokens.to(self.normalise.mean.device))


def build(where: str | Path, tag: str | None = None) -> Clip:
    name = f"local-dir:{where}" if tag is None else str(where)
    # OpenAI's weights need QuickGELU. open_clip only warns of a mismatch, and of missing weights.
    quick_gelu = bool(tag and open_clip.get_pretrained_cfg(name, tag).get("quick_gelu"))
    with Undrawn():
        network = open_clip.create_model(name, tag, force_quick_gelu=quick_gelu, require_pretrained=True)
    return Clip(network, open_clip.get_tokenizer(name))
