"""Models from transformers: dual encoders, BLIP retrieval, classifiers, DINO and masked language models."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from PIL import Image
from torch import Tensor, nn
from transformers.utils import logging

from aetlab.data.images import Frame
from aetlab.models.fusion import Reranker, embed, run_layers
from aetlab.models.pixels import Normalise
from aetlab.support.errors import AetlabError, refuse_any


def preprocessing(processor: Any) -> tuple[Frame, Normalise]:
    """Read off what the processor does to a black and a white photo, since each names its settings its own way."""
    probes = [Image.new("RGB", (64, 48), colour) for colour in ("black", "white")]
    values = processor(images=probes, return_tensors="pt")["pixel_values"]
    if values.ndim != 4 or values.shape[-1] != values.shape[-2]:
        raise AetlabError("Only models that crop or squash photos to a square are supported.")
    size = values.shape[-1]
    black, white = values[:, :, size // 2, size // 2].double()
    normalise = Normalise((black / (black - white)).tolist(), (1 / (white - black)).tolist())
    short_side = dict(processor.size).get("shortest_edge")
    zoom = short_side if short_side != size else None
    return Frame(size, crop=short_side is not None, resample=int(processor.resample), short_side=zoom), normalise


def _last_position(_: nn.Module, given: tuple[Tensor]) -> Tensor:
    """The layer's result is then added to every position, of which only the last is read."""
    return given[0][:, -1:]


class DualEncoder(nn.Module):
    def __init__(self, network: Any, processor: Any, tokenizer: Any) -> None:
        super().__init__()
        self.network, self.tokenizer = network, tokenizer
        self.frame, self.normalise = preprocessing(processor)
        text = network.config.text_config
        self.max_tokens = min(getattr(text, "max_position_embeddings", 77), tokenizer.model_max_length)
        # SigLIP pools its last position, and was trained attending to its padding.
        self.padded = network.config.model_type.startswith("siglip")
        if self.padded:
            last = network.text_model.encoder.layers[-1]
            for layer in (last.self_attn.out_proj, last.mlp):
                layer.register_forward_pre_hook(_last_position)

    def encode_image(self, images: Tensor) -> Tensor:
        return self.network.get_image_features(pixel_values=self.normalise(images)).pooler_output

    def encode_text(self, captions: list[str]) -> Tensor:
        inputs = self.tokenizer(
            # SigLIP 2 was trained on lower case too, but its tokenizer keeps capitals.
            [caption.lower() for caption in captions] if self.padded else captions,
            padding="max_length" if self.padded else True,
            truncation=True,
            max_length=self.max_tokens,
            return_attention_mask=not self.padded,
            return_token_type_ids=False,
            return_tensors="pt",
        )
        return self.network.get_text_features(**inputs.to(self.network.device)).pooler_output


class Blip(Reranker):
    max_tokens = 35  # As in BLIP's own retrieval code.

    def __init__(self, network: Any, processor: Any, tokenizer: Any) -> None:
        super().__init__()
        self.network, self.tokenizer = network, tokenizer
        self.frame, self.normalise = preprocessing(processor)
        self.vision_proj, self.text_proj = network.vision_proj, network.text_proj
        self.itm_head = network.itm_head

    def image_tokens(self, images: Tensor) -> Tensor:
        return self.network.vision_model(pixel_values=self.normalise(images)).last_hidden_state

    def _embedded(self, captions: list[str], first: int) -> list[Tensor]:
        ids = self.tokenizer(captions, truncation=True, max_length=self.max_tokens)["input_ids"]
        return embed(self.network.text_encoder.embeddings, [[first, *row[1:]] for row in ids])

    def text_tokens(self, captions: list[str]) -> list[Tensor]:
        """Matching starts with [ENC], the last token that BLIP adds to BERT's. transformers would give it [CLS]."""
        return self._embedded(captions, self.network.config.text_config.vocab_size - 1)

    def text_state(self, captions: list[str]) -> Tensor:
        return run_layers(self.fusion_layers(), self._embedded(captions, self.tokenizer.cls_token_id), first_only=True)

    def fusion_layers(self) -> Sequence[Any]:
        return self.network.text_encoder.encoder.layer


class Classifier(nn.Module):
    def __init__(self, network: Any, processor: Any) -> None:
        super().__init__()
        frame, self.normalise = preprocessing(processor)
        # Zooming in further would crop away part of an adversarial image.
        self.network, self.frame = network, Frame(frame.size, frame.crop, frame.resample)
        names = [str(name) for _, name in sorted(network.config.id2label.items())]
        self.classes = names if len(names) > 1 and names[0] != "LABEL_0" else None

    def forward(self, images: Tensor) -> Tensor:
        return self.network(pixel_values=self.normalise(images)).logits


class Backbone(Classifier):
    """A self-supervised ViT, of use for its attention alone."""

    task = "foreground"

    def class_attention(self, images: Tensor) -> Tensor:
        """The last block's attention from [CLS] to the patches, (n, heads, patches)."""
        self.network.set_attn_implementation("eager")
        attention = self.network(pixel_values=self.normalise(images), output_attentions=True).attentions[-1]
        return attention[:, :, 0, -((self.frame.size // self.network.config.patch_size) ** 2) :]


class MaskedLM(nn.Module):
    task = "word prediction"

    def __init__(self, network: Any, tokenizer: Any) -> None:
        super().__init__()
        self.network, self.tokenizer = network, tokenizer


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """transformers reports unused weights at length. Missing ones matter, and are errors here."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def read_part(folder: Path, kind: Any, **options: Any) -> Any:
    return kind.from_pretrained(folder, trust_remote_code=False, **options)


def read_network(folder: Path, kind: Any, **options: Any) -> Any:
    network, report = read_part(folder, kind, dtype="float32", output_loading_info=True, **options)
    refuse_any([f"{name} is missing" for name in sorted(report["missing_keys"])], folder)
    return network


@quiet()
def build(folder: Path) -> nn.Module:
    read, weights = partial(read_part, folder), partial(read_network, folder)

    def tokenizer() -> Any:
        found = read(transformers.AutoTokenizer)
        if len(found) <= len(found.all_special_tokens):  # Without its files, it maps every word to [UNK].
            raise AetlabError(f"{folder} holds no tokenizer. Save the model's tokenizer there too.")
        return found

    config = read(transformers.AutoConfig)
    architecture = (config.architectures or [""])[0]
    if architecture.endswith(("ForMaskedLM", "ForPreTraining")) and not hasattr(config, "patch_size"):
        return MaskedLM(weights(transformers.AutoModelForMaskedLM), tokenizer())
    processor = read(transformers.AutoImageProcessor)
    if architecture == "BlipForImageTextRetrieval":
        return Blip(weights(transformers.BlipForImageTextRetrieval), processor, tokenizer())
    if "ForImageClassification" in architecture:
        return Classifier(weights(getattr(transformers, architecture)), processor)
    if hasattr(getattr(transformers, architecture, None), "get_text_features"):
        return DualEncoder(weights(getattr(transformers, architecture)), processor, tokenizer())
    if architecture.startswith(("Dinov2", "ViTModel")):
        options = {"add_pooling_layer": False} if architecture == "ViTModel" else {}
        return Backbone(weights(transformers.AutoModel, **options), processor)
    raise AetlabError(
        f"{folder} holds a {architecture or config.model_type}, which is not a dual encoder, "
        "a BLIP retrieval model or an image classifier."
    )
