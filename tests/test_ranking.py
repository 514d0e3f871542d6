import numpy as np
import pytest
import torch

from aetlab.tasks import retrieval
from aetlab.tasks.retrieval import Gallery, Version, rank_queries


def gallery_of(images, texts, owner, text_kind=None):
    kinds = torch.arange(len(texts)) if text_kind is None else torch.tensor(text_kind)
    gallery = Gallery(images, texts, torch.as_tensor(owner), torch.arange(len(images)), kinds)
    return gallery, {"only": Version(torch.arange(len(images)), torch.arange(len(texts)))}


@pytest.mark.parametrize("shortlist", [None, 4, 100])
@pytest.mark.parametrize("seed", range(3))
def test_ranks_are_those_of_a_full_sort(seed, shortlist, monkeypatch):
    monkeypatch.setattr(retrieval, "SIMILARITIES_AT_ONCE", 50)
    generator = torch.Generator().manual_seed(seed)
    owner = torch.arange(12).repeat_interleave(torch.randint(1, 5, (12,), generator=generator))
    images, texts = (torch.randn(count, 5, generator=generator) for count in (12, len(owner)))
    logits, asked, attacked = torch.randn(12, len(owner), generator=generator).numpy(), [], [1, 4, 5, 11]

    def match(image_of, text_of):
        asked.extend(zip(image_of, text_of, strict=True))
        return logits[image_of, text_of]

    def rank(cosines, matching, right):
        order = list(np.argsort(-cosines))
        if shortlist:
            order[:shortlist] = sorted(order[:shortlist], key=lambda item: -matching[item])
        return 1 + min(order.index(item) for item in right)

    cosines = (images @ texts.T).numpy()
    expected = [rank(cosines[i], logits[i], np.flatnonzero(owner == i)) for i in attacked]
    expected += [rank(cosines[:, t], logits[:, t], [i]) for t, i in enumerate(owner.tolist()) if i in attacked]
    found = rank_queries(*gallery_of(images, texts, owner), attacked, match if shortlist else None, shortlist or 0)[
        "only"
    ]
    assert found["rank"].tolist() == expected
    assert len(asked) == len(set(asked))
    assert found["margin"][0] == pytest.approx(cosines[1, owner == 1].max() - cosines[1, owner != 1].max(), abs=1e-5)


def test_a_model_that_cannot_tell_items_apart_gets_none_right():
    found = rank_queries(*gallery_of(torch.ones(3, 2), torch.ones(3, 2), [0, 1, 2]), [0, 1, 2])["only"]
    assert found["rank"].tolist() == [3] * 6


def test_a_caption_that_two_images_share_is_no_wrong_answer():
    images, texts = torch.tensor([[1, 0], [0.8, 0.6]]), torch.tensor([[1.0, 0], [1, 0]])
    found = rank_queries(*gallery_of(images, texts, [0, 1], text_kind=[0, 0]), [0, 1])["only"]
    assert found["rank"].tolist() == [1, 1, 1, 2]
