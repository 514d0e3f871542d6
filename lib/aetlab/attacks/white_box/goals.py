"""What breaks an image: another class on top, or for retrieval, a wrong answer to each of its queries.

A margin is the best wrong answer's score less the right one's, so a query is broken above zero. `rows` says which
images of the batch the outputs belong to. `rival` is a wrong answer's place in the clean ranking, or None for all.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from aetlab.attacks.classification.losses import odds_against, other_classes
from aetlab.attacks.step import Captions
from aetlab.models.model import Model
from aetlab.models.zero_shot import ZERO_SHOT_SCALE

USUAL_SPREAD = 2  # Of a classifier's logits.
FAR_ENOUGH = 0.01  # In cosine. A query that is broken by this much is pushed no further.


class Gallery(NamedTuple):
    """The source's features of the whole clean set."""

    captions: list[str]
    texts: Tensor
    images: Tensor
    is_own: Tensor  # (n, gallery): where each attacked image, or a copy of it, stands.


class WrongClass:
    cap = torch.inf

    def __init__(self, model: Model, clean: Tensor, labels: Tensor) -> None:
        self.outputs, self.labels = model.logits, labels
        # So that nothing depends on the logits' scale.
        self.scale = USUAL_SPREAD / clean.std(1, keepdim=True).clamp(min=1e-20)
        self.rivals = other_classes(clean, labels).argsort(1, descending=True)[:, :-1]

    def margins(self, logits: Tensor, rows: Tensor) -> Tensor:
        logits, labels = logits * self.scale[rows], self.labels[rows]
        return other_classes(logits, labels).amax(1, keepdim=True) - logits.gather(1, labels[:, None])

    def loss(self, logits: Tensor, rows: Tensor, rival: int | None) -> Tensor:
        logits, labels = logits * self.scale[rows], self.labels[rows]
        if rival is None:
            return odds_against(logits, labels)
        return (logits.gather(1, self.rivals[rows, rival, None]) - logits.gather(1, labels[:, None]))[:, 0]


class WrongAnswers:
    """The image's own query (TR) comes first, then one for each caption (IR). The rest of the gallery is clean."""

    def __init__(self, model: Model, clean: Tensor, captions: Captions, gallery: Gallery, cap: float) -> None:
        self.outputs, self.texts, self.cap = model.encode_image, gallery.texts, cap
        row_of = {caption: row for row, caption in enumerate(gallery.captions)}
        rows = [torch.tensor([row_of[caption] for caption in group]) for group in captions]
        own = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1).to(clean.device)
        self.is_real, self.own = own >= 0, own.where(own >= 0, own[:, :1])
        cosines = gallery.texts[self.own] @ gallery.images.T
        self.best_other_image = cosines.masked_fill(gallery.is_own[:, None], -1).amax(-1)
        ranked = (clean @ self.texts.T).scatter(1, self.own, -1).argsort(1, descending=True)
        self.rivals = ranked[:, : len(row_of) - own.shape[1]]

    def _margins(self, features: Tensor, rows: Tensor, rival: int | None, soft: bool) -> Tensor:
        cosines = features @ self.texts.T
        own, others = cosines.gather(1, self.own[rows]), cosines.scatter(1, self.own[rows], -1)
        wrong = others.amax(1) if rival is None else others.gather(1, self.rivals[rows, rival, None])[:, 0]
        if soft and rival is None:  # The best one's value, with the cross-entropy's gradient.
            smooth = (ZERO_SHOT_SCALE * others).logsumexp(1) / ZERO_SHOT_SCALE
            wrong = smooth + (wrong - smooth).detach()
        by_caption = (self.best_other_image[rows] - own).where(self.is_real[rows], 1)
        return torch.cat([(wrong - own.amax(1))[:, None], by_caption], dim=1)

    def margins(self, features: Tensor, rows: Tensor) -> Tensor:
        return self._margins(features, rows, None, soft=False)

    def loss(self, features: Tensor, rows: Tensor, rival: int | None) -> Tensor:
        return self._margins(features, rows, rival, soft=True).clamp(max=self.cap).sum(1)
