import pickle

import pytest
import torch

import aetlab
from aetlab import AetlabError
from aetlab.cli import main
from aetlab.data.images import Frame, pixels
from aetlab.models.ensemble import _reframed
from aetlab.stats.metrics import transferred
from aetlab.store.keys import key


def test_cosines_and_logits_are_the_members_means(demo):
    photos, captions = [each.photo.framed(Frame(64)) for each in demo.examples[:4]], demo.captions[:6]

    def seen_by(model):
        return model.as_input(pixels([photo.framed(model.frame) for photo in photos]))

    both = aetlab.load_model("tiny-clip, tiny-siglip")
    ours, *members = (m.encode_image(seen_by(m)) @ m.encode_text(captions).T for m in (both, *both.members))
    torch.testing.assert_close(ours, sum(members) / 2, atol=2e-3, rtol=0)
    both = aetlab.load_model(["tiny-vit", "tiny-resnet"])
    ours, *members = (m.logits(seen_by(m)) for m in (both, *both.members))
    torch.testing.assert_close(ours, sum(members) / 2)


@pytest.mark.parametrize("frame", [Frame(48, crop=False), Frame(80), Frame(64, short_side=75)])
def test_a_member_sees_what_it_would_see_as_a_target(frame, demo):
    photo = demo.examples[0].photo.framed(Frame(64))
    seen = _reframed(torch.from_numpy(pixels([photo])) / 255, Frame(64), frame)
    assert (255 * seen - torch.from_numpy(pixels([photo.framed(frame)]))).abs().mean() < 0.5


@pytest.mark.parametrize("name", ["swift", "sga"])
def test_an_ensemble_harms_its_second_member_more_than_the_first_alone_does(name, attack):
    plain = {"projection": "none", "limit": 6} | ({"image_term": 0, "steps": 12} if name == "swift" else {})
    alone, together = attack(name, **plain), attack(name, "tiny-clip,tiny-siglip", **plain)
    passes = [run.record["per_image"]["gradient_passes"] for run in (alone, together)]
    assert passes[1] == 2 * passes[0]
    scores = [aetlab.evaluate(run, ["tiny-siglip", "tiny-albef"]).queries for run in (alone, together)]
    second = (each.query("target == 'tiny-siglip'") for each in scores)
    harm = [(each["similarity_clean"] - each["similarity_image_only"]).mean() for each in second]
    assert harm[1] > max(2 * harm[0], 0)
    assert set(transferred(scores[1])["target"]) == {"tiny-albef"}


def test_the_command_takes_several_sources(tmp_path):
    assert (
        main(
            [
                "attack",
                "demo",
                "--source",
                "tiny-vit,tiny-resnet",
                "--attack",
                "swift",
                "--limit",
                "2",
                "--out",
                str(tmp_path),
            ]
        )
        == 0
    )
    rates = aetlab.evaluate(tmp_path, "tiny-resnet").margins
    assert rates["source"][0] == "tiny-vit,tiny-resnet"
    assert rates["value"][0] > 0


def test_a_worker_gets_the_same_ensemble():
    both = aetlab.load_model("tiny-clip,tiny-albef")
    assert key(pickle.loads(pickle.dumps(both))) == key(both) != key(aetlab.load_model("tiny-albef,tiny-clip"))


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("sga", "tiny-clip,tiny-vit", "sga is a retrieval attack, and tiny-vit is a classification model"),
        ("swift", "tiny-clip,tiny-clip", "needs different models"),
        ("swift", "tiny-clip,siglip", "Did you mean 'siglip-b16'"),
        ("pna", "tiny-vit,tiny-resnet", "cannot hook"),
    ],
)
def test_bad_ensembles_are_refused(name, source, cause, attack):
    with pytest.raises(AetlabError, match=cause):
        attack(name, source)
