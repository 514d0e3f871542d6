"""Any image-to-text model of transformers: a captioner such as BLIP, or a chat model such as SmolVLM."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import nn

from aetlab.models.hf import quiet, read_network, read_part
from aetlab.support.errors import AetlabError

BLIP_OPENING = "a picture of"


class Describer(nn.Module):
    task = "description"

    def __init__(self, network: Any, processor: Any) -> None:
        super().__init__()
        self.network, self.processor = network, processor
        self.chats = bool(getattr(processor, "chat_template", None))
        processor.tokenizer.padding_side = "left"
        images = processor.image_processor
        if getattr(images, "do_image_splitting", False) and hasattr(images, "max_image_size"):
            # Our images fit one tile. SmolVLM would enlarge each to seventeen.
            images.do_image_splitting, images.size = False, type(images.size)(**dict(images.max_image_size))

    @torch.no_grad()
    @quiet()
    def describe(self, images: Sequence[Image.Image], prompt: str, most_tokens: int) -> list[str]:
        """Without sampling. A captioner takes no prompt."""
        search: dict[str, Any] = {"do_sample": False, "max_new_tokens": most_tokens}
        opening = BLIP_OPENING if self.network.config.model_type == "blip" else ""
        if self.chats:
            turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
            text = self.processor.apply_chat_template(turn, add_generation_prompt=True)
            given = {"images": [[image] for image in images], "text": [text] * len(images), "padding": True}
        elif opening:  # As BLIP's own evaluation on COCO, whose lengths include the opening.
            given = {"images": list(images), "text": [opening] * len(images)}
            search = {"do_sample": False, "num_beams": 3, "max_length": 20, "min_length": 5}
        else:
            given = {"images": list(images)}
        inputs = self.processor(**given, return_tensors="pt").to(self.network.device)
        tokens = self.network.generate(**inputs, **search)
        if self.chats and not self.network.config.is_encoder_decoder:
            tokens = tokens[:, inputs["input_ids"].shape[1] :]
        texts = self.processor.tokenizer.batch_decode(tokens, skip_special_tokens=True)
        return [text.strip().removeprefix(opening).strip() for text in texts]


@quiet()
def build(folder: Path) -> Describer:
    network = read_network(folder, transformers.AutoModelForImageTextToText)
    processor = read_part(folder, transformers.AutoProcessor)
    if not hasattr(processor, "image_processor"):  # An encoder and a decoder that were joined have no processor.
        if not hasattr(network, "encoder"):
            raise AetlabError(f"{folder} holds no processor for images and text.")
        images = read_part(folder, transformers.AutoImageProcessor)
        processor = transformers.TrOCRProcessor(images, read_part(folder, transformers.AutoTokenizer))
    return Describer(network, processor)
