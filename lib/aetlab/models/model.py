"""What attacks and tasks see of a model: unit features or logits, with every image pass counted.

A module needs a `frame`, and either `encode_image(images)` and `encode_text(captions)` or a `forward` that
returns class logits. It may add `image_state` and `text_state` (what the KL attacks act on, if not the
features), `max_tokens`, `classes` (their names), and `patches` (to size batches by).
"""

import contextlib
import functools
import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL.Image import Image
from torch import Tensor, nn

from aetlab.data.images import Frame
from aetlab.models.fast.hardware import default_device
from aetlab.models.fast.layers import fast_layers, is_large
from aetlab.models.memory import in_parts, keep_freed_memory
from aetlab.support.hashing import source_digest

CAPTIONS_REMEMBERED = 20_000
# On a CPU, larger passes fall out of the cache and get slower.
CPU_PATCHES_PER_PASS = 1_000
GPU_PATCHES_PER_PASS = 32_000
BYTES_PER_PATCH = 1_500_000  # About twice what a ViT-B keeps for its backward pass.


def two_or_more(logits: Tensor) -> Tensor:
    """A single logit is the log-odds of class 1."""
    return F.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


class Passes(Counter[str]):
    """Image passes so far, by kind. A progress bar may listen."""

    listener: Callable[[int], None] | None = None

    def add(self, kind: str, count: int) -> None:
        self[kind] += count
        if self.listener:
            self.listener(count)


class Model:
    def __init__(
        self,
        name: str,
        loader: str | None,
        build: Callable[[], nn.Module],
        origin: dict[str, Any],
        again: tuple[Callable[..., Model], tuple[Any, ...]],
    ) -> None:
        self.name, self._loader, self.origin = name, loader, origin
        self.device = torch.device(default_device())
        self.passes = Passes()
        self._build, self._again = build, again
        self._remembered: dict[tuple[str, str], Tensor] = {}
        self._precision, self._compile = "float32", False

    def __reduce__(self) -> tuple[Callable[..., Model], tuple[Any, ...]]:
        """A worker is sent the way to load this model, and then keeps it loaded."""
        return self._again

    def __fingerprint__(self) -> object:
        """For keys. A loader is known by its source, since importing its library would take seconds."""
        return type(self), self.origin["weights"], source_digest([self._loader] if self._loader else [])

    @contextlib.contextmanager
    def running(self, precision: str, compile: bool) -> Iterator[None]:
        """How image passes run within this block. Their inputs, outputs and gradients stay float32."""
        self._precision, self._compile = precision, compile
        try:
            with self.fast():
                yield
        finally:
            self._precision, self._compile = "float32", False

    def straight_through(self) -> contextlib.AbstractContextManager[None]:
        """Within this block, gradients pass through any rounding in the model."""
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Within this block, the global generators start from that seed."""
        states = random.getstate(), np.random.get_state()
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(seed)
            random.seed(seed)
            np.random.seed(seed % 2**32)
            try:
                yield
            finally:
                random.setstate(states[0])
                np.random.set_state(states[1])

    @functools.cached_property
    def is_random(self) -> bool:
        return False

    def fast(self, int8: str = "none") -> contextlib.AbstractContextManager[None]:
        """For calls to `module` itself. The passes below enter it on their own."""
        return fast_layers(int8) if self._has_large_layers else contextlib.nullcontext()

    @functools.cached_property
    def _has_large_layers(self) -> bool:
        return any(map(is_large, self.module.parameters()))

    @functools.cached_property
    def _compiled(self) -> Callable[[Tensor], Tensor]:
        return torch.compile(self.module.encode_image)

    def __repr__(self) -> str:
        return f"<Model {self.name}>"

    @functools.cached_property
    def module(self) -> Any:
        keep_freed_memory()
        if self.device.type == "cuda":
            torch.backends.cudnn.allow_tf32 = False  # Or float32 convolutions would keep only 10 bits.
        return self._build().float().eval().requires_grad_(False).to(self.device)

    @property
    def members(self) -> tuple[Model, ...]:
        """Itself, unless it is an ensemble."""
        return (self,)

    @property
    def frame(self) -> Frame:
        return self.module.frame

    @property
    def task(self) -> str:
        return getattr(self.module, "task", "retrieval" if hasattr(self.module, "encode_text") else "classification")

    @property
    def max_tokens(self) -> int:
        return getattr(self.module, "max_tokens", 77)

    @functools.cached_property
    def images_per_pass(self) -> int:
        patches = getattr(self.module, "patches", (self.frame.size // 16) ** 2)
        budget = CPU_PATCHES_PER_PASS if self.device.type == "cpu" else GPU_PATCHES_PER_PASS
        if self.device.type == "cuda":
            budget = min(budget, torch.cuda.mem_get_info(self.device)[0] // BYTES_PER_PATCH)
        return max(1, min(budget // max(patches, 1), budget // 25))

    def as_input(self, pixels: np.ndarray) -> Tensor:
        """8-bit images (n, 3, size, size) as floats in [0, 1], on its device."""
        return torch.from_numpy(pixels).to(self.device).float() / 255

    def encode_image(self, images: Tensor, rough: bool = False) -> Tensor:
        """Unit features (n, d) of images (n, 3, size, size) in [0, 1].

        `rough` ones serve only to rank candidates, and at precision int8 their forward pass is rounded too.
        """
        encode = self._compiled if self._compile else self.module.encode_image
        return F.normalize(self._image_pass(encode, images, rough), dim=-1)

    def encode_text(self, captions: Sequence[str]) -> Tensor:
        """Unit features (n, d)."""
        return F.normalize(self._text_pass("encode_text", captions), dim=-1)

    def image_state(self, images: Tensor) -> Tensor:
        if hasattr(self.module, "image_state"):
            return self._image_pass(self.module.image_state, images)
        return self.encode_image(images)

    def text_state(self, captions: Sequence[str]) -> Tensor:
        if hasattr(self.module, "text_state"):
            return self._text_pass("text_state", captions)
        return self.encode_text(captions)

    def logits(self, images: Tensor) -> Tensor:
        """A classifier's logits (n, classes)."""
        return self._image_pass(self._classify, images)

    def _classify(self, images: Tensor) -> Tensor:
        return two_or_more(self.module(images))

    def describe(self, images: Sequence[Image], prompt: str, most_tokens: int) -> list[str]:
        """An image-to-text model's replies."""
        # A lone reply's products have one row each, and wait on memory by any route.
        with self.fast() if len(images) > 1 else contextlib.nullcontext():
            return self.module.describe(images, prompt, most_tokens)

    def forget_captions(self) -> None:
        self._remembered.clear()

    def _image_pass(self, encode: Callable[[Tensor], Tensor], images: Tensor, rough: bool = False) -> Tensor:
        tracked = images.requires_grad and torch.is_grad_enabled()
        self.passes.add("gradient" if tracked else "forward", len(images))
        int8 = ("all" if rough else "backward") if self._precision == "int8" else "none"
        half = self._precision == "bfloat16"
        with torch.autocast(self.device.type, torch.bfloat16) if half else contextlib.nullcontext(), self.fast(int8):
            parts = [images] if tracked else images.split(self.images_per_pass)
            return torch.cat([encode(part).float() for part in parts])

    def _encode_captions(self, method: str, captions: Sequence[str]) -> Tensor:
        return getattr(self.module, method)(captions)

    @torch.no_grad()
    def _text_pass(self, method: str, captions: Sequence[str]) -> Tensor:
        # Word swaps try the same captions before and after the image attack.
        if len(self._remembered) > CAPTIONS_REMEMBERED:
            self.forget_captions()
        new = sorted({caption for caption in captions if (method, caption) not in self._remembered})
        with self.fast():
            encode = functools.partial(self._encode_captions, method)
            rows = in_parts(encode, new, 64 if self.device.type == "cpu" else 1024)
        self._remembered.update({(method, caption): row.float() for caption, row in zip(new, rows, strict=True)})
        return torch.stack([self._remembered[method, caption] for caption in captions])
