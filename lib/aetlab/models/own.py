"""A user's own module, which may return anything, mask its gradient, or draw random numbers."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from aetlab.data.embedded import load_embedded
from aetlab.data.images import pixels
from aetlab.models.catchers import InFloat32, StraightThrough
from aetlab.models.model import Model, two_or_more
from aetlab.support.errors import AetlabError, NoGradient
from aetlab.support.hub import first_line

PROBE_PHOTOS = slice(0, 30, 15)
ROUNDING = 1e-4  # Of the largest output. A GPU's sums may differ by that much between calls.
_OUTPUT_NAMES = ("logits", "image_embeds", "text_embeds", "pooler_output")


class _Inlet(torch.autograd.Function):
    """Keeps noisy views within [0, 1], as modules are promised, and one bad value from spoiling a whole gradient."""

    @staticmethod
    def forward(context: Any, images: Tensor) -> Tensor:
        return images.clamp(0, 1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient.nan_to_num(0, 0, 0)


def _tensor_in(output: Any) -> Tensor:
    if isinstance(output, Mapping):  # As transformers' outputs are.
        output = next((output[name] for name in _OUTPUT_NAMES if name in output), output)
    if isinstance(output, tuple | list):
        output = output[0]
    if not isinstance(output, Tensor):
        raise TypeError(f"it returns a {type(output).__name__}, with no tensor first or under 'logits'")
    return output


class OwnModel(Model):
    _through_rounding = False
    _gives_probabilities = False

    def __fingerprint__(self) -> object:
        # A user's classes may read variables that have changed since the model was loaded.
        return type(self), self.origin["weights"], tuple(dict.fromkeys(map(type, self._build().modules())))

    @functools.cached_property
    def images_per_pass(self) -> int:
        """More of CIFAR's size, or calling the module would take longer than its arithmetic."""
        return super().images_per_pass * (6 if self.frame.size <= 32 else 1)

    @functools.cached_property
    def _photos(self) -> Tensor:
        return self.as_input(pixels([each.photo.framed(self.frame) for each in load_embedded().examples[PROBE_PHOTOS]]))

    def _probe(self, images: Tensor) -> Tensor:
        """A pass that is not counted."""
        with self._catching():
            return _tensor_in(self.module.encode_image(images) if self.task == "retrieval" else self._classify(images))

    @functools.cached_property
    def is_random(self) -> bool:
        """Also the first look at its outputs, before any attack has hooked it."""
        try:
            with torch.no_grad(), self.seeded(0):
                first, second = self._probe(self._photos), self._probe(self._photos)
        except AetlabError:
            raise
        except Exception as error:
            raise AetlabError(
                f"{self.name} fails on images {tuple(self._photos.shape)}: {first_line(error)}"
            ) from error
        sums_to_one = (first.sum(-1) - 1).abs().max() < ROUNDING
        self._gives_probabilities = self.task == "classification" and bool(first.min() >= 0 and sums_to_one)
        if _alike(first, second):
            return False
        with torch.no_grad(), self.seeded(0):
            again = self._probe(self._photos)
        if not _alike(first.log() if self._gives_probabilities else first, again):
            raise AetlabError(
                f"{self.name} is random, and draws from a generator of its own. A clean image and its attacked one "
                "must meet the same draw, so use torch's, NumPy's or Python's global generator."
            )
        return True

    def _probe_gradient(self) -> bool:
        with torch.enable_grad(), self.seeded(0):
            images = self._photos.clone().requires_grad_()
            try:
                outputs = self._probe(_Inlet.apply(images))
                return bool(torch.autograd.grad(outputs.square().sum(), images)[0].any())
            except RuntimeError:  # The graph is cut, or it calls `numpy()`.
                return False

    @functools.cached_property
    def _has_gradient(self) -> dict[bool, bool]:
        """Without and with a straight-through gradient."""
        with self.straight_through(False):
            plain = self._probe_gradient()
        with self.straight_through():
            return {False: plain, True: plain or self._probe_gradient()}

    @contextlib.contextmanager
    def running(self, precision: str, compile: bool) -> Iterator[None]:
        _ = self.is_random, self._has_gradient
        with super().running(precision, compile):
            yield

    @contextlib.contextmanager
    def straight_through(self, wanted: bool = True) -> Iterator[None]:
        before, self._through_rounding = self._through_rounding, wanted
        try:
            yield
        finally:
            self._through_rounding = before

    @contextlib.contextmanager
    def _catching(self) -> Iterator[None]:
        with InFloat32() as self._caught, StraightThrough() if self._through_rounding else contextlib.nullcontext():
            yield

    def _classify(self, images: Tensor) -> Tensor:
        outputs = self._caught.before_squashing(_tensor_in(self.module(images)))
        if self._gives_probabilities:
            outputs = outputs.clamp(min=torch.finfo(outputs.dtype).tiny).log()
        return two_or_more(outputs.reshape(len(images), -1))

    def _image_pass(self, encode: Callable[[Tensor], Tensor], images: Tensor, rough: bool = False) -> Tensor:
        _ = self.is_random
        if images.requires_grad and torch.is_grad_enabled() and not self._has_gradient[self._through_rounding]:
            way_out = "apgd, which goes straight through rounding" if self._has_gradient[True] else "square"
            raise NoGradient(
                f"{self.name} gives no gradient: it rounds its input, casts it to integers or detaches it. "
                f"An attack that follows its gradient would change nothing. Use {way_out}, or another source."
            )

        def caught(part: Tensor) -> Tensor:
            part = _Inlet.apply(part)
            with self._catching():
                return _tensor_in(encode(part))

        return super()._image_pass(caught, images, rough)

    def _encode_captions(self, method: str, captions: Sequence[str]) -> Tensor:
        with InFloat32():
            return _tensor_in(super()._encode_captions(method, captions))


def _alike(first: Tensor, second: Tensor) -> bool:
    return not (first - second).abs().max() > ROUNDING * first.abs().max()
