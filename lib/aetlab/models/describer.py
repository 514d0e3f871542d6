"""Any image-to-text model of transformers: a captioner such as BLIP, or a chat model such as SmolVLM."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from aetlab.models.hf import quiet, read_network, read_part
from aetlab.models.seen_images import encode_images_once
from aetlab.support.errors import AetlabError

BLIP_OPENING = "a picture of"


class Describer(nn.Module):
    task = "description"

    def __init__(self, network: Any, processor: Any) -> None:
        super().__init__()
        self.network, self.processor = network, processor
        self.chats = bool(getattr(processor, "chat_template", None))
        self.opening = BLIP_OPENING if network.config.model_type == "blip" else ""
        self.seen_images: dict[bytes, Tensor] = {}
        if network.config.model_type == "idefics3":
            encode_images_once(network.model, self.seen_images)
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
        if self.opening:  # As BLIP's own evaluation on COCO, whose lengths include the opening.
            search = {"do_sample": False, "num_beams": 3, "max_length": 20, "min_length": 5}
        inputs = self._inputs(images, prompt)
        tokens = self.network.generate(**inputs, **search)
        if self.chats and not self.network.config.is_encoder_decoder:
            tokens = tokens[:, inputs["input_ids"].shape[1] :]
        texts = self.processor.tokenizer.batch_decode(tokens, skip_special_tokens=True)
        return [text.strip().removeprefix(self.opening).strip() for text in texts]

    def _inputs(self, images: Sequence[Image.Image], prompt: str) -> Any:
        given: dict[str, Any] = {"images": list(images)}
        if self.chats:
            turn = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
            text = self.processor.apply_chat_template(turn, add_generation_prompt=True)
            given = {"images": [[image] for image in images], "text": [text] * len(images), "padding": True}
        elif self.opening:
            given["text"] = [self.opening] * len(images)
        return self.processor(**given, return_tensors="pt").to(self.network.device)

    @torch.no_grad()
    @quiet()
    def likelihood(self, image: Image.Image, prompt: str, captions: Sequence[str]) -> float:
        """The mean log-probability, in nats, of each token of these captions as the reply."""
        rows = self.processor.tokenizer([f" {each}" for each in captions], add_special_tokens=False)["input_ids"]
        tokens = nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, -1).to(self.network.device)
        inputs, is_decoder = self._inputs([image], prompt), self.chats and not self.network.config.is_encoder_decoder
        logits = (self._after_one_prompt if is_decoder else self._forced)(inputs, tokens.clamp(min=0))
        return -float(nn.functional.cross_entropy(logits.transpose(1, 2).float(), tokens, ignore_index=-1))

    def _after_one_prompt(self, inputs: Any, tokens: Tensor) -> Tensor:
        """The image and the prompt are most of the work, so the captions share them."""
        prompt = self.network(**inputs, use_cache=True)
        prompt.cache.batch_repeat_interleave(len(tokens))
        replies = self.network(input_ids=tokens, cache=prompt.cache).logits
        return torch.cat([prompt.logits[:, -1:].expand(len(tokens), -1, -1), replies[:, :-1]], 1)

    def _forced(self, inputs: Any, tokens: Tensor) -> Tensor:
        """Through `generate`, which alone knows how each kind of captioner starts its text."""
        steps = iter(tokens.T)

        def force(_: Tensor, scores: Tensor) -> Tensor:
            return torch.full_like(scores, -torch.inf).scatter(1, next(steps)[:, None], 0.0)

        copies = {name: value.repeat_interleave(len(tokens), 0) for name, value in inputs.items()}
        search = {"do_sample": False, "num_beams": 1, "output_logits": True, "return_dict_in_generate": True}
        lengths = {"max_new_tokens": tokens.shape[1], "min_new_tokens": tokens.shape[1]}
        return torch.stack(self.network.generate(**copies, **search, **lengths, logits_processor=[force]).logits, 1)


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
