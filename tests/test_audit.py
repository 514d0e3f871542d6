import io
import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import aetlab
from aetlab import AetlabError
from aetlab.data.defences import parse_defence
from aetlab.data.images import pixels
from aetlab.lab.plan import Plan
from aetlab.lab.profiles import load_profile
from aetlab.report import examples, published
from aetlab.stats.metrics import summarise
from aetlab.store.entries import Store
from conftest import defined_in, run_notebook
from linear import TWINS, Linear, truly_robust, twin, write_set

audit = defined_in("09")
shortened = audit.shortened


def study(**parameters):
    small = {"sources": "tiny-clip", "targets": "tiny-siglip", "masked_lm": "tiny-bert", "limit": 3, "steps": 2}
    return aetlab.Study("09_audit", {**small, **parameters})


def test_noise_has_the_psnr_of_its_budget(tmp_path):
    (tmp_path / "0").mkdir()
    Image.new("RGB", (64, 64), "grey").save(tmp_path / "0/grey.png")
    run = aetlab.attack(tmp_path, "tiny-vit", "noise", eps="8/255")
    change = pixels([run.pairs[0].photo]).astype(int) - 128
    assert set(np.unique(change)) == {-8, 8}
    assert abs(change.mean()) < 0.3
    (row,) = audit.distortion({"x": run}).itertuples()
    assert row.psnr == pytest.approx(20 * np.log10(255 / 8))
    # On a flat image, SSIM is C2 / (variance + C2), where C2 = (0.03 × 255)².
    assert row.ssim == pytest.approx(58.5 / (64 + 58.5), abs=0.02)


def test_jpeg_is_what_a_saved_file_holds(demo):
    photo = demo.examples[0].photo
    photo.open().save(buffer := io.BytesIO(), "JPEG", quality=40)
    np.testing.assert_array_equal(photo.through(parse_defence("JPEG:40")).open(), Image.open(buffer))


@pytest.mark.parametrize("defence", ["jpeg:30", "resize:0.4", "blur:2"])
def test_a_defence_weakens_an_attack_and_is_never_counted_as_one(defence, attack, tmp_path):
    def harm(run, defence):
        queries = aetlab.evaluate(run, "tiny-clip", defence=defence).queries
        return summarise(queries, ["margin_drop"])["value"][0]

    run = attack("sga", out=tmp_path / "run")
    defended = harm(run, defence)
    assert not (tmp_path / "run/results.csv").exists()
    assert defended < 0.9 * harm(run, None)
    assert harm(attack(lambda model, images, captions: images), defence) == 0


@pytest.mark.parametrize("name", ["jpg:75", "jpeg", "jpeg:0", "resize:2", "blur:nan"])
def test_unknown_defences_are_refused(name):
    with pytest.raises(AetlabError, match="as in jpeg:75"):
        parse_defence(name)


def test_the_worst_examples_are_those_most_broken_and_are_marked(attack):
    run = attack("noise", "tiny-vit", limit=4)
    columns = {"rank_clean": [1, 1, 9, 1], "rank_both": [1, 2, 90, 3], "loss_clean": 0.0, "loss_both": [1, 2, 9, 3]}
    queries = aetlab.evaluate(run, "tiny-vit").queries.assign(**columns, class_both="<kite>")
    assert [pair.index for pair in examples.worst_of(run, queries, 3).pairs] == [3, 1, 2]
    page = examples.pairs("worst", run, queries, 3)._repr_html_()
    assert (page.count("misclassified"), page.count("tiny-vit: &lt;kite&gt;")) == (2, 3)
    assert "from the embedded demo set" in page


def test_tables_keep_our_attacks_apart_from_the_papers():
    ours = study(substitutes="released")
    queries = ours.sweep(["swift", "pgd", "noise", "sga"])
    assert list(ours.report.rates("t", "T", queries, ["margin_drop"], ["variant"]).shown.index) == [
        (published.PAPERS_OWN, "pgd"),
        (published.PAPERS_OWN, "sga"),
        ("not in the papers", "swift"),
        ("not in the papers", "noise"),
    ]
    assert "origin" in ours.report.gaps("g", "G", queries, "pgd", ["margin_drop"]).shown.index.names
    assert [ours.run(name).record["settings"]["substitutes"] for name in ("sga", "swift")] == ["released", "masked"]


def test_a_target_of_another_task_is_refused_before_any_attack():
    with pytest.raises(AetlabError, match="tiny-vit is a classifier"):
        study(targets="tiny-vit").sweep(["pgd"])
    assert "stages" not in Store().sizes()


def test_a_shortened_attack_still_reaches_its_budget():
    assert shortened("sga", "retrieval", 3, None) == {"attack": "sga", "steps": 3, "step_size": 3 / 255}
    assert shortened("sga", "retrieval", 8, 4 / 255)["step_size"] == 2 / 255
    assert shortened("fgsm", "classification", 3, None) is shortened("swift", "retrieval", 12, None) is None


@pytest.fixture
def audited(monkeypatch):
    """Runs the notebook with these parameters, and returns its variables."""
    monkeypatch.setattr("aetlab.report.article.Article.figure", lambda *_: None)
    quick = {"step_counts": [], "budgets": [], "defences": [], "apgd_steps": 10, "square_queries": 20, "limit": None}
    return lambda **given: run_notebook("09", **quick | given)


@pytest.mark.parametrize(("surrogate", "has_fapa"), [("tiny-vit", True), ("tiny-resnet", False)])
def test_the_notebook_audits_a_classifier(surrogate, has_fapa, audited, tmp_path):
    given = {"model": "tiny-resnet", "surrogate": surrogate, "foreground_model": "tiny-dino", "attacks": [], "steps": 2}
    (tmp_path / "mine.yaml").write_text(json.dumps(given))
    Plan(load_profile(tmp_path / "mine.yaml", "09")[1]).fetch()
    audited(**given, limit=2)
    table = pd.read_csv(aetlab.support.places.report() / "tables/09_attacks.csv").query("metric == 'loss_rise'")
    harm = table.set_index("variant")["value"]
    assert ("fapa" in harm) == has_fapa
    assert has_fapa or harm["bim"] > harm["noise"]


@pytest.mark.parametrize(("kind", "trips"), [("plain", False), ("rounded", True), ("opaque", True)])
def test_the_audit_leads_with_the_true_robust_accuracy_whatever_the_model_hides(kind, trips, audited, tmp_path):
    folder, images, truth = write_set(tmp_path / "set", Linear())
    surrogate, attack = Linear() if kind == "opaque" else Linear(seed=1), {"attacks": ["bim"], "main_attack": "bim"}
    attack |= {"square_queries": 300} if kind == "opaque" else {}
    found = audited(model=TWINS[kind](), surrogate=surrogate, data=folder, eps="3/255", budgets=["1/255"], **attack)
    for level in (1, 3):
        robust, ours = truly_robust(Linear(), images, truth, level), found["ours"].at(level)["robust"]
        assert robust.sum() <= ours.sum() <= robust.sum() + (kind == "opaque")
    assert f"{ours.sum():.0f} of the 24 images" in found["sentences"][0]
    assert bool(found["ours"].tripped()) == trips
    assert any("No check" in each for each in found["sentences"]) != trips
    if kind == "plain":  # What fell at 1/255 is not attacked at 3/255.
        assert len(found["ours"].apgd[1]) == truly_robust(Linear(), images, truth, 1).sum() < 24


def test_a_gradient_that_points_the_wrong_way_trips_the_checks(audited, tmp_path):
    misleading = twin(before=lambda x: 2 * x.detach() - x)
    given = {"attacks": ["bim"], "main_attack": "bim", "data": write_set(tmp_path, Linear())[0], "square_queries": 100}
    found = audited(model=misleading, surrogate=Linear(), eps="3/255", **given)
    assert found["ours"].checks["Transfer beats the white box"][1]
    assert found["final"]["robust"].mean() < 0.8


def test_the_audit_sets_two_models_side_by_side_on_named_classes(audited, tmp_path):
    folder = write_set(tmp_path / "set", Linear(), names=["cat", "coin", "cup", "rocket"])[0]
    brittle = Linear()
    brittle.weight.data += 0.5 * Linear(seed=2).weight.data
    models = {"model": aetlab.load_model(Linear(), "tuned"), "second_model": aetlab.load_model(brittle, "base")}
    found = audited(
        **models, surrogate="tiny-clip", data=folder, eps="1/255", defences=["blur:0.5"], example_data="demo"
    )
    first, second = (each.at(1)["robust"].eq(1).mean() for each in found["audits"])
    gaps = found["side_by_side"].data.set_index("metric")["value"]
    assert gaps["accuracy"] == pytest.approx(100 * (first - second)) != 0
    assert found["sentences"][1].startswith("Beside base")
    assert list(found["by_class"].shown.index) == ["cat", "coin", "cup", "rocket"]
    assert found["worst"].text.startswith("demo gives no examples")


@pytest.mark.parametrize(
    ("model", "names", "expected"),
    [
        ("clip-vit-b16", None, "clip-vit-b32,siglip-b16"),
        ("timm:resnet50.a1_in1k", None, "hf:google/vit-base-patch16-224,clip-vit-b32"),
        ("hf:./mine", "abcd", "clip-vit-b32,clip-vit-b16,siglip-b16"),
    ],
)
def test_the_default_surrogate_is_the_other_public_models(model, names, expected, tmp_path):
    data = str(write_set(tmp_path / "set", Linear(), names=names)[0]) if names else "demo"
    (tmp_path / "mine.yaml").write_text(json.dumps({"model": model, "data": data}))
    heard = Plan(load_profile(tmp_path / "mine.yaml", "09")[1]).requests["09_audit"]
    assert {request.job.source for request in heard} == {expected}
