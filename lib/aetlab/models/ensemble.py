"""Several source models as one, so that every attack can use them at once."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from aetlab.data.images import Frame
from aetlab.models.model import Model
from aetlab.models.pixels import resize
from aetlab.support.errors import AetlabError
from aetlab.support.hashing import digest


class Ensemble(Model):
    """Its cosines and logits are the means of its members'. Images have `frame`, or else the first member's."""

    def __init__(self, members: Sequence[Model], frame: Frame | None = None) -> None:
        names, identities = [each.name for each in members], [each.origin["weights"] for each in members]
        if not members or len(set(identities)) < len(members):
            raise AetlabError(f"An ensemble needs different models, not {names}.")
        self._members, self._frame = tuple(members), frame
        origin = {
            "weights": digest(identities),
            "revision": None,
            "members": {each.name: each.origin for each in members},
        }
        origin = origin if len(members) > 1 else members[0].origin
        super().__init__(",".join(names), None, lambda: members[0].module, origin, (Ensemble, (members, frame)))

    def __fingerprint__(self) -> object:
        return type(self), self.members, self._frame

    @property
    def members(self) -> tuple[Model, ...]:
        return self._members

    @property
    def frame(self) -> Frame:
        return self._frame or self.members[0].frame

    @functools.cached_property
    def is_random(self) -> bool:
        return any(each.is_random for each in self.members)

    @property
    def task(self) -> str:
        if len(tasks := {each.task for each in self.members}) > 1:
            raise AetlabError(f"{self.name} mixes models for {' and '.join(sorted(tasks))}. An ensemble has one task.")
        return tasks.pop()

    @property
    def max_tokens(self) -> int:
        return min(each.max_tokens for each in self.members)

    @functools.cached_property
    def images_per_pass(self) -> int:
        """Every member's activations are held until the backward pass."""
        return max(1, int(1 / sum(1 / each.images_per_pass for each in self.members)))

    @contextlib.contextmanager
    def running(self, precision: str, compile: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for each in self.members:
                stack.enter_context(each.running(precision, compile))
            yield

    @contextlib.contextmanager
    def straight_through(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for each in self.members:
                stack.enter_context(each.straight_through())
            yield

    def _joined(self, features: Callable[[Model], Tensor]) -> Tensor:
        return torch.cat([features(each) for each in self.members], dim=-1) / math.sqrt(len(self.members))

    def encode_image(self, images: Tensor, rough: bool = False) -> Tensor:
        return self._joined(lambda each: each.encode_image(_reframed(images, self.frame, each.frame), rough))

    def encode_text(self, captions: Sequence[str]) -> Tensor:
        return self._joined(lambda each: each.encode_text(captions))

    def image_state(self, images: Tensor) -> Tensor:
        return self._joined(lambda each: each.image_state(_reframed(images, self.frame, each.frame)))

    def text_state(self, captions: Sequence[str]) -> Tensor:
        return self._joined(lambda each: each.text_state(captions))

    def logits(self, images: Tensor) -> Tensor:
        logits = [each.logits(_reframed(images, self.frame, each.frame)) for each in self.members]
        if len(classes := {each.shape[1] for each in logits}) > 1:
            raise AetlabError(f"The models of {self.name} have different numbers of classes: {sorted(classes)}.")
        return torch.stack(logits).mean(0)

    def forget_captions(self) -> None:
        for each in self.members:
            each.forget_captions()


def _reframed(images: Tensor, old: Frame, new: Frame) -> Tensor:
    """What `new` makes of a saved square, but with a gradient."""
    if new == old or new.keeps((old.size, old.size)):
        return images
    side = new.short_side or new.size
    start = round((side - new.size) / 2)
    return F.pad(resize(images, side, antialias=True), [-start, start + new.size - side] * 2).clamp(0, 1)
