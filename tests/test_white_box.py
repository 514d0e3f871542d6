import numpy as np
import pandas as pd
import pytest
import torch

import aetlab
from aetlab import AetlabError
from aetlab.attacks.white_box.apgd import checkpoints
from aetlab.data.images import pixels
from aetlab.stats.metrics import summarise
from linear import LEVEL, TWINS, Linear, truly_robust, twin, write_set

EPS = f"{LEVEL}/255"


@pytest.fixture
def labelled(tmp_path):
    folder, images, truth = write_set(tmp_path / "set", Linear())
    robust = truly_robust(Linear(), images, truth)
    assert 0.2 < robust.mean() < 0.8
    return folder, robust


def survives(run, model, **options):
    return (aetlab.evaluate(run, model, **options).queries["rank_both"] == 1).to_numpy()


@pytest.mark.parametrize("kind", ["plain", "scaled", "softmax", "rounded", "bytes"])
def test_apgd_breaks_exactly_the_images_that_can_be_broken(kind, labelled):
    folder, robust = labelled
    run = aetlab.attack(folder, model := TWINS[kind](), "apgd", eps=EPS, steps=10)
    np.testing.assert_array_equal(survives(run, model), robust)


def test_square_needs_no_gradient_and_comes_close(labelled):
    folder, robust = labelled
    run = aetlab.attack(folder, model := TWINS["opaque"](), "square", eps=EPS, queries=1500)
    left = survives(run, model)
    assert run.record["per_image"]["gradient_passes"] == 0
    assert left[robust].all()
    assert left.sum() <= robust.sum() + 2


def test_no_pass_is_spent_on_a_broken_image(labelled):
    run = aetlab.attack(labelled[0], Linear(), "apgd", eps="60/255")
    assert not survives(run, Linear()).any()
    assert run.record["per_image"]["gradient_passes"] <= 2


def test_the_step_size_is_reviewed_when_the_paper_says():
    assert checkpoints(100) == [0, 22, 41, 57, 70, 80, 87, 93, 99]


def test_a_random_models_gradient_is_averaged_over_draws(labelled):
    def each_on_its_own(x):
        return x * (torch.rand_like(x) < 0.3) / 0.3

    model, harm = twin(before=each_on_its_own), {}
    for repeats in (1, 32):
        run = aetlab.attack(labelled[0], model, "apgd", eps=EPS, steps=1, rivals=0, repeats=repeats)
        assert run.record["per_image"]["forward_passes"] == repeats
        harm[repeats] = summarise(aetlab.evaluate(run, Linear()).queries, ["loss_rise"])["value"][0]
    assert harm[32] > 1.5 * harm[1] > 0


def test_aiming_through_a_defence_breaks_more_than_ignoring_it(labelled):
    def left(through):
        run = aetlab.attack(labelled[0], Linear(), "apgd", eps="12/255", steps=10, through=through)
        queries = aetlab.evaluate(run, Linear(), defence="blur:0.6").queries
        return ((queries["rank_clean"] == 1) & (queries["rank_both"] == 1)).sum()

    assert left("blur:0.6") < left("none")


class Towers(torch.nn.Module):
    """Each caption's feature is near that of its own photo."""

    frame = aetlab.Frame(16)

    def __init__(self, dataset):
        super().__init__()
        draws = torch.Generator().manual_seed(0)
        self.weight = torch.nn.Parameter(torch.randn(24, 768, generator=draws))
        clean = self.encode_image(
            torch.from_numpy(pixels([e.photo.framed(self.frame) for e in dataset.examples])) / 255
        )
        self.rows = {caption: row for row, caption in enumerate(dataset.captions)}
        owners = [index for index, example in enumerate(dataset.examples) for _ in example.captions]
        texts = torch.nn.functional.normalize(clean.detach())[owners]
        self.texts = torch.nn.Parameter(texts + 0.05 * torch.randn(texts.shape, generator=draws))

    def encode_image(self, images):
        return (images - images.mean((2, 3), keepdim=True)).flatten(1) @ self.weight.T

    def encode_text(self, captions):
        return self.texts[[self.rows.get(caption, 0) for caption in captions]]


@pytest.mark.parametrize(("name", "settings"), [("apgd", {"steps": 10}), ("square", {"queries": 400})])
def test_retrieval_is_attacked_against_the_gallery(name, settings, demo):
    model = Towers(demo)
    run = aetlab.attack(demo, model, name, limit=6, eps="24/255", **settings)
    scored, noise = aetlab.evaluate(run, model), aetlab.attack(demo, model, "noise", limit=6, eps="24/255")
    rates = scored.rates.set_index("metric")
    assert rates["n"]["ir_asr@1"] >= 12
    assert min(rates["value"][["ir_asr@1", "tr_asr@1"]]) >= (100 if name == "apgd" else 80)
    assert aetlab.evaluate(noise, model).rates.set_index("metric")["value"]["ir_asr@1"] < 50
    assert "clean gallery on its own" in repr(scored)


@pytest.mark.parametrize("target", ["tiny-clip", "tiny-albef"])
def test_alone_an_image_scores_as_if_no_other_were_attacked(target, attack):
    together = aetlab.evaluate(attack("noise", eps="90/255"), target, alone=True, shortlist=10).queries
    singly = [aetlab.evaluate(attack("noise", eps="90/255", limit=1, offset=i), target, shortlist=10) for i in range(3)]
    singly = pd.concat([each.queries for each in singly]).sort_values(["direction", "image"], ascending=[False, True])
    np.testing.assert_array_equal(together["rank_both"], singly["rank_both"])
    np.testing.assert_allclose(together["margin_both"], singly["margin_both"], atol=1e-5)


def test_a_model_with_no_gradient_at_all_is_refused(labelled):
    with pytest.raises(AetlabError, match=r"gives no gradient.*Use square"):
        aetlab.attack(labelled[0], TWINS["opaque"](), "apgd")
