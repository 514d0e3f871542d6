"""Any open_clip model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import open_clip
from open_clip.factory import load_state_dict
from PIL import Image
from torch import Tensor, nn

from aetlab.data.images import Frame
from aetlab.models import clip_lean
from aetlab.models.clip_tokens import pooled_tokens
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
        if self.lean_text:
            return clip_lean.encode_text(self.network, [pooled_tokens(self.tokenize, each) for each in captions])
        return self.network.encode_text(self.tokenize(captions).to(self.normalise.mean.device))


def build(where: str | Path, tag: str | None = None, tuned: Path | None = None) -> Clip:
    """From a folder, or an architecture and its tag. The weights in the file `tuned` then replace those."""
    name = f"local-dir:{where}" if tag is None else str(where)
    # OpenAI's weights need QuickGELU. open_clip only warns of a mismatch, and of missing weights.
    quick_gelu = bool(tag and open_clip.get_pretrained_cfg(name, tag).get("quick_gelu"))
    if tag and Path(tag).is_file() and _is_a_tower(load_state_dict(tag)):
        raise AetlabError(f"{tag} holds a vision tower alone. Name its base model too, as in clip-vit-b32+{tag}.")
    with Undrawn():
        network = open_clip.create_model(name, tag, force_quick_gelu=quick_gelu, require_pretrained=True)
    if tuned and _is_a_tower(weights := load_state_dict(str(tuned))):
        network.visual.load_state_dict({key.removeprefix("visual."): value for key, value in weights.items()})
    elif tuned:
        open_clip.load_checkpoint(network, str(tuned))
    return Clip(network, open_clip.get_tokenizer(name))


def _is_a_tower(weights: dict[str, Tensor]) -> bool:
    return not any("token_embedding" in key or key.startswith("text.") for key in weights)
