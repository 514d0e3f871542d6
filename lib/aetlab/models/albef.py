"""ALBEF and TCL, which are one architecture, under the names that their checkpoints use."""

import pickle
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from timm.data import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from transformers import AutoTokenizer, BertConfig
from transformers.models.bert.modeling_bert import BertEmbeddings, BertLayer

from aetlab.data.images import Frame
from aetlab.models.fast.undrawn import Undrawn
from aetlab.models.fusion import Reranker, embed, run_layers
from aetlab.models.pixels import Normalise
from aetlab.support.errors import AetlabError, refuse_any

_UNUSED = re.compile(r"text_encoder\.(cls\.|pooler\.|embeddings\.(position|token_type)_ids)")
_PROJECTIONS = ("vision_proj.", "text_proj.")


class _Absent(nn.Module):
    def __init__(self, checkpoint: Path) -> None:
        super().__init__()
        self.checkpoint = checkpoint

    def forward(self, _: Tensor) -> Tensor:
        raise AetlabError(f"{self.checkpoint} has no vision_proj or text_proj, so it serves for grounding alone.")


class Albef(Reranker):
    max_tokens = 30

    def __init__(self, tokenizer: Any, size: int = 384, width: int = 768, depth: int = 12, heads: int = 12) -> None:
        super().__init__()
        self.tokenizer, self.frame, self.patches = tokenizer, Frame(size, crop=False), (size // 16) ** 2
        self.normalise = Normalise(OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)
        self.visual_encoder = VisionTransformer(size, num_classes=0, embed_dim=width, depth=depth, num_heads=heads)
        shape = {"hidden_size": width, "num_attention_heads": heads, "intermediate_size": 4 * width}
        text = BertConfig(vocab_size=len(tokenizer), **shape)
        fusion = BertConfig(is_decoder=True, add_cross_attention=True, **shape)
        self.text_depth = depth // 2
        layers = nn.ModuleList(BertLayer(text if index < self.text_depth else fusion, index) for index in range(depth))
        encoder = nn.ModuleDict({"layer": layers})
        self.text_encoder: Any = nn.ModuleDict({"embeddings": BertEmbeddings(text), "encoder": encoder})
        self.vision_proj, self.text_proj = nn.Linear(width, width // 3), nn.Linear(width, width // 3)
        self.itm_head = nn.Linear(width, 2)

    def image_tokens(self, images: Tensor) -> Tensor:
        return self.visual_encoder.forward_features(self.normalise(images))

    def text_tokens(self, captions: list[str]) -> list[Tensor]:
        pieces = self.tokenizer(captions, add_special_tokens=False)["input_ids"]
        ids = [[self.tokenizer.cls_token_id, *row][: self.max_tokens] for row in pieces]  # No [SEP].
        layers = self.text_encoder.encoder.layer[: self.text_depth]
        states = run_layers(layers, embed(self.text_encoder.embeddings, ids))
        return list(states.split([len(row) for row in ids]))

    def text_state(self, captions: list[str]) -> Tensor:
        return torch.stack([tokens[0] for tokens in self.text_tokens(captions)])

    def fusion_layers(self) -> Sequence[Any]:
        return self.text_encoder.encoder.layer[self.text_depth :]

    def load_checkpoint(self, path: Path) -> None:
        """Strictly: upstream's `strict=False` would leave a missing weight random."""
        if not zipfile.is_zipfile(path):
            raise AetlabError(
                f"{path} is damaged, or is in the format of torch before 1.6, which cannot be read safely. "
                "If you trust it, load it yourself and write it again with torch.save."
            )
        try:
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        except pickle.UnpicklingError, RuntimeError, EOFError:
            raise AetlabError(
                f"{path} is damaged, or holds pickled objects besides tensors, which are never loaded."
            ) from None
        stored = content.get("model", content)
        ours = self.state_dict()
        parts = {name.partition(".")[0] for name in ours}
        renamed = {name.removeprefix("module.").replace("bert.", ""): value for name, value in stored.items()}
        theirs = {k: v for k, v in renamed.items() if k.partition(".")[0] in parts and not _UNUSED.match(k)}
        if not any(name.startswith(_PROJECTIONS) for name in theirs):  # Grounding's checkpoint needs none.
            self.vision_proj, self.text_proj = _Absent(path), _Absent(path)
            ours = self.state_dict()
        problems = [f"{name} is missing" for name in ours if name not in theirs]
        problems += [f"{name} is not a weight of ALBEF" for name in theirs if name not in ours]
        problems += [
            f"{name} has shape {tuple(theirs[name].shape)}, not {tuple(weight.shape)}"
            for name, weight in ours.items()
            if name in theirs and theirs[name].shape != weight.shape
        ]
        refuse_any(problems, path)
        self.load_state_dict(theirs)


def build(checkpoint: Path, bert: Path) -> Albef:
    with Undrawn():
        model = Albef(AutoTokenizer.from_pretrained(bert))
    model.load_checkpoint(checkpoint)
    return model
