"""SA-AET with a part of the user's own."""

import numpy as np
import pytest
import torch

import aetlab
from aetlab import AetlabError
from aetlab.attacks.retrieval.triangle import sample_mixes
from aetlab.attacks.views import scaled_views
from aetlab.data.images import pixels
from conftest import SMALL


def images_of(run):
    return pixels([pair.photo for pair in run.pairs])


@pytest.mark.parametrize(
    ("part", "function", "same_as"),
    [
        ("loss", lambda image, captions, clean: -(image * captions).sum(-1), {}),
        ("views", lambda images, draws: scaled_views(images, draws, [0.6], 0.05, True), {"scales": [0.6]}),
        ("sampler", lambda draws, samples: sample_mixes(draws, "C", samples), {"triangle": "C"}),
    ],
)
def test_a_function_replaces_just_its_part(part, function, same_as, attack):
    ours, theirs = attack("sa-aet", **{part: function}), attack("sa-aet", **same_as)
    assert (images_of(ours) == images_of(theirs)).mean() > 0.995
    assert ours.record["settings"][part] == "<lambda>"
    with pytest.raises(AetlabError, match=f"`{part}` must return a tensor of shape"):
        attack("sa-aet", **{part: lambda *_: torch.zeros(7)})


def test_the_opposite_loss_helps_the_model(attack):
    def drop(**settings):
        queries = aetlab.evaluate(attack("sa-aet", **settings), "tiny-clip").queries
        return np.mean(queries["similarity_clean"] - queries["similarity_image_only"])

    assert drop(loss=lambda image, captions, clean: (image * captions).sum(-1)) < 0 < drop()


def test_a_changed_attack_is_not_shown_as_the_papers():
    queries = aetlab.Study("04_main_tables", {**SMALL, "steps": 3}).sweep({"plain": {}, "mine": {"momentum": 1}})
    assert list(queries["origin"].unique()) == ["in the papers", "not in the papers"]
    assert queries.groupby("variant")["margin_both"].mean().nunique() == 2
