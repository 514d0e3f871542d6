import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torchvision.transforms import InterpolationMode, Resize

import aetlab
from aetlab.attacks.choosing import keywords
from aetlab.attacks.draws import Draws
from aetlab.attacks.recipes import ATTACKS
from aetlab.attacks.retrieval import evolution
from aetlab.attacks.retrieval.projection import semantic_projector
from aetlab.attacks.retrieval.triangle import sample_mixes
from aetlab.attacks.retrieval.words import divergence
from aetlab.attacks.step import Adversarial, Ball, ascend
from aetlab.attacks.views import scaled_views
from aetlab.data.images import pixels
from aetlab.models.pixels import resize
from aetlab.runs.features import corpus
from aetlab.stats.metrics import summarise

RETRIEVAL = [name for name, each in ATTACKS.items() if each.task == "retrieval" and name not in ("noise", "swift-max")]
EPS = 8 / 255


def test_the_loop_finds_the_optimum_of_a_linear_loss():
    generator = torch.Generator().manual_seed(0)
    clean, weights = torch.rand(2, 3, 8, 8, generator=generator), torch.randn(2, 3, 8, 8, generator=generator)
    for momentum in (0, 1):
        _, final = ascend(lambda *_: weights, clean, Ball(clean, EPS), 5, 2 / 255, momentum)
        torch.testing.assert_close(final, (clean + EPS * weights.sign()).clamp(0, 1))


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("size", [16, 24, 40, 48])
def test_resizing_is_torchvisions(size, antialias):
    images = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(size))
    theirs = Resize((size, size), InterpolationMode.BICUBIC, antialias=antialias)(images)
    torch.testing.assert_close(resize(images, size, antialias), theirs, atol=1e-5, rtol=0)


# Section III-B, with weights (clean, previous, current) written as l, b, g.
@pytest.mark.parametrize(
    ("region", "rising"), {"A": "gbl", "B": "glb", "C": "lgb", "D": "lbg", "E": "blg", "F": "bgl"}.items()
)
def test_sub_triangles_are_the_papers_and_uniform(region, rising):
    weights = sample_mixes(Draws([0]), region, 20_000)[0][:, ["lbg".index(letter) for letter in rising]]
    assert (weights.diff() >= 0).all()
    np.testing.assert_allclose(weights.sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(weights.mean(0), [2 / 18, 5 / 18, 11 / 18], atol=0.004)  # The centroid.


def test_the_whole_triangle_is_uniform_and_dras_is_not():
    for column in sample_mixes(Draws([1]), "whole", 5000)[0].T:
        assert stats.kstest(column, stats.beta(1, 2).cdf).pvalue > 0.001
    dra = sample_mixes(Draws([1]), "dra", 20_000)[0]
    np.testing.assert_allclose(dra.mean(0), [0.25, 0.25, 0.5], atol=0.02)
    assert dra.min() >= 0.01 - 1e-6


def test_a_large_corpus_that_spans_half_of_the_space_gets_the_authors_projector():
    generator = torch.Generator().manual_seed(0)
    narrow = torch.randn(200, 8, generator=generator) + 2
    corpus = F.normalize(narrow @ torch.randn(8, 16, generator=generator), dim=-1)
    left = torch.linalg.svd(corpus.T, full_matrices=False).U
    torch.testing.assert_close(semantic_projector(corpus, "released"), left[:, 1:] @ left[:, 1:].T)
    torch.testing.assert_close(semantic_projector(corpus, "paper"), left @ left.T)


def test_projectors():
    corpus = F.normalize(torch.randn(200, 16, generator=torch.Generator().manual_seed(0)) + 2, dim=-1)
    top = torch.linalg.eigh(corpus.T @ corpus).eigenvectors[:, -1]
    torch.testing.assert_close(semantic_projector(corpus, "paper"), torch.eye(16))
    for form in ("released", "mean"):
        torch.testing.assert_close(semantic_projector(corpus, form), torch.eye(16) - top.outer(top))
    repeated = corpus[:5].repeat(2, 1)
    assert [round(semantic_projector(repeated, form).trace().item()) for form in ("paper", "released", "mean")] == [
        5,
        4,
        15,
    ]


def test_divergence_is_scipys():
    a, b = torch.randn(2, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert divergence(a, b).item() == pytest.approx(stats.entropy(a.softmax(0), b.softmax(0)))


@pytest.mark.parametrize("name", ["sga", "dra", "sa-aet"])
def test_the_batched_loop_is_algorithm_1(name, demo):
    """Against the algorithm written out for one image, with no pass saved."""
    model, settings = aetlab.load_model("tiny-clip"), {**ATTACKS[name].settings, "steps": 3}
    images = torch.from_numpy(pixels([each.photo.framed(model.frame) for each in demo.examples[:2]])) / 255
    captions = [demo.examples[0].captions, demo.examples[1].captions[:2]]
    projector = semantic_projector(model.encode_text(demo.captions), "released") if name == "sa-aet" else None
    earlier = Adversarial(None, captions, model.encode_image(images)[:, None])
    given = {**settings, "draws": Draws([0, 1]), "earlier": earlier, "projector": projector}
    ours = evolution.evolve(model, images, captions, **{key: given[key] for key in keywords(evolution.evolve)})

    p, clean, draws = torch.eye(32) if projector is None else projector, images[1:], Draws([1])

    def loss(x):
        return -((model.encode_image(x) @ p) @ (model.encode_text(captions[1]) @ p).T).sum()

    def step(at, views):
        at = at.clone().requires_grad_()
        shown = torch.cat([at, *scaled_views(at, draws, settings["scales"], 0.05, True)]) if views else at
        return 2 / 255 * torch.autograd.grad(loss(shown), at)[0].sign()

    def clip(x):
        return x.clamp(clean - EPS, clean + EPS).clamp(0, 1)

    previous = current = (clean + EPS * (2 * draws.uniform(3, 64, 64, stream="start") - 1)).clamp(0, 1)
    for index in range(3):
        best = current
        if index and name != "sga":
            weights = sample_mixes(draws, settings["triangle"], 5)[0]
            mixes = [a * clean + b * previous + c * current for a, b, c in weights]
            trials = [current + step(mix, views=False) for mix in mixes]
            best = mixes[np.argmax([loss(clip(trial) if name == "sa-aet" else trial) for trial in trials])]
        previous, current = current, clip(current + step(best, views=True))
    assert torch.isclose(ours.images[1], current[0]).float().mean() > 0.995
    expected = model.encode_image(torch.cat([clean, previous, current]))
    torch.testing.assert_close(ours.anchors[1], expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("source", ["tiny-clip", "tiny-siglip", "tiny-albef"])
@pytest.mark.parametrize("name", ["sga", "dra", "sa-aet"])
def test_guided_attacks_harm_both_halves_far_more_than_noise(name, source, attack, demo):
    model, run = aetlab.load_model(source), attack(name, source)
    texts = torch.stack([model.encode_text(example.captions).sum(0) for example in demo.examples[:3]])
    if name == "sa-aet":  # It leaves the mean caption's direction alone, and random weights have little else.
        texts = texts @ semantic_projector(model.encode_text(corpus(demo, 0.4)), "released")

    def fall(run):
        versions = (map(run.clean_photo, run.pairs), (pair.photo for pair in run.pairs))
        before, after = (model.encode_image(torch.from_numpy(pixels(list(photos))) / 255) for photos in versions)
        return ((before - after) * texts).sum()

    assert fall(run) > 3 * abs(fall(attack("noise", source)))
    queries = aetlab.evaluate(run, source).queries.query("direction == 'ir'")
    assert queries["similarity_text_only"].mean() < queries["similarity_clean"].mean()


@pytest.mark.parametrize("source", ["tiny-clip", "tiny-albef"])
@pytest.mark.parametrize("name", ["pgd", "sep-attack", "co-attack"])
def test_pgd_moves_the_embedding_further_than_noise(name, source, attack):
    def moved(run):
        pair = run.pairs[0]
        images = torch.from_numpy(pixels([run.clean_photo(pair), pair.photo])) / 255
        return divergence(*aetlab.load_model(source).image_state(images).double())

    assert moved(attack(name, source, steps=10)) > 3 * moved(attack("noise", source))


def test_sep_attack_is_its_two_halves_and_co_attack_is_not(attack, demo):
    image, text, both, co = (attack(name).pairs[0] for name in ("pgd", "bert-attack", "sep-attack", "co-attack"))
    assert (both.photo, both.captions) == (image.photo, text.captions)
    assert image.captions == demo.examples[0].captions != text.captions == co.captions
    assert co.photo != both.photo


@pytest.mark.parametrize("name", RETRIEVAL)
def test_a_pair_does_not_depend_on_its_batch(name, attack, empty_store):
    together = attack(name, limit=5).pairs[3]
    empty_store()
    alone = attack(name, limit=2, offset=2, batch_size=1).pairs[1]
    assert together.captions == alone.captions
    assert (pixels([together.photo]) == pixels([alone.photo])).mean() > 0.995


def test_the_seed_matters(attack):
    assert (pixels([attack("sga").pairs[0].photo]) == pixels([attack("sga", seed=1).pairs[0].photo])).mean() < 0.5


@pytest.mark.parametrize(
    ("name", "settings", "passes"),
    [
        ("pgd", {}, 10),
        ("bert-attack", {}, 0),
        ("sga", {}, 50),
        ("sa-aet", {}, 86),
        ("sa-aet", {"samples": 1}, 50),
        ("dra", {"scales": ()}, 46),
    ],
)
def test_passes_are_counted_and_planned(name, settings, passes, attack):
    record = attack(name, limit=2, **settings, **({"steps": 10} if passes else {})).record
    counted = (record["per_image"]["gradient_passes"], record["per_image"]["forward_passes"])
    assert counted[0] == passes
    assert counted == ATTACKS[name].passes(record["settings"])


def test_doing_nothing_scores_nothing_even_when_the_source_crops(attack):
    run = attack(lambda model, images, captions: (images, captions), limit=None)
    queries = aetlab.evaluate(run, ["tiny-clip", "tiny-siglip", "tiny-albef"]).queries
    assert (summarise(queries, ["asr@10", "margin_drop"])["value"] == 0).all()
    assert aetlab.evaluate(run, "tiny-siglip", baseline="original").margins["value"].abs().max() > 0
