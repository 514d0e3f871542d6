"""Classes as users name and number them."""

import collections

import numpy as np
import pytest
import torch
import transformers

import aetlab
from aetlab import AetlabError
from aetlab.cli import main
from linear import SIDE, Linear, twin, write_set

NAMES = ["teapot", "Kettles", "ankle_boots", "boots"]  # Not in alphabetical order. ImageNet has the first.


@pytest.fixture
def shop(tmp_path):
    return write_set(tmp_path / "shop", Linear(), names=NAMES)[0]


def named(names=NAMES):
    model = Linear()
    model.classes = names
    return model


def test_a_limit_spreads_over_the_classes(shop):
    dataset = aetlab.load_data(shop)
    first, second = (dataset.select(4, offset) for offset in (0, 4))
    assert {each.name.partition("/")[0] for each in first.values()} == set(NAMES)
    assert not first.keys() & second.keys()
    assert first.items() <= dataset.select(8).items()
    counts = collections.Counter(each.label for each in dataset.select(10).values())
    assert max(counts.values()) - min(counts.values()) <= 1


def test_folders_are_matched_to_the_models_own_names(shop):
    run = aetlab.attack(shop, named(["Teapot", "kettles", "ankle boots", "boots"]), "bim")
    queries = aetlab.evaluate(run, named()).queries
    assert (queries["rank_clean"] == 1).all()
    assert (queries["rank_both"] > 1).all()
    assert set(queries["class"]) == set(NAMES)
    assert (queries["class_both"] != queries["class"]).all()


def test_a_transformers_classifier_is_read_by_its_id2label(shop, tmp_path):
    blocks = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.ViTConfig(image_size=SIDE, patch_size=4, id2label=dict(enumerate(NAMES)), **blocks)
    transformers.ViTForImageClassification(config).save_pretrained(tmp_path / "m")
    transformers.ViTImageProcessor(size={"height": SIDE, "width": SIDE}).save_pretrained(tmp_path / "m")
    run = aetlab.attack(shop, model := f"hf:{tmp_path / 'm'}", "fgsm")
    folders = [run.dataset.examples[pair.index].name.partition("/")[0] for pair in run.pairs]
    assert list(aetlab.evaluate(run, model).queries["label"]) == [NAMES.index(name) for name in folders]
    (shop / "boots").rename(shop / "hats")
    with pytest.raises(AetlabError, match="'hats' is none of them"):
        aetlab.attack(shop, model, "fgsm")


def test_classes_names_a_model_that_has_none(shop, tmp_path):
    (tmp_path / "names.txt").write_text("\ufeff" + "\r\n".join(NAMES) + "\n\n")
    for classes in (NAMES, ",".join(NAMES), tmp_path / "names.txt"):
        run = aetlab.attack(shop, Linear(), "fgsm", classes=classes, out=tmp_path / "run")
        assert (aetlab.evaluate(run.folder, Linear()).queries["rank_clean"] == 1).all()


def test_folders_are_in_alphabetical_order_unless_the_model_shows_otherwise(tmp_path):
    right, wrong = (write_set(tmp_path / each[0], Linear(), 40, each)[0] for each in ("abcd", "dcba"))
    assert (aetlab.evaluate(aetlab.attack(right, Linear(), "fgsm"), Linear()).queries["rank_clean"] == 1).all()
    with pytest.raises(AetlabError, match="would get 100% if the labels were in another order"):
        aetlab.attack(wrong, Linear(), "fgsm")


def test_a_target_may_order_its_classes_otherwise(tmp_path):
    backwards = twin(after=lambda z: z.flip(1))
    backwards.classes = NAMES[::-1]
    run = aetlab.attack(write_set(tmp_path, Linear())[0], named(), "fgsm")
    assert (aetlab.evaluate(run, backwards).queries["rank_clean"] == 1).all()


def test_a_dual_encoder_classifies_by_the_users_names_and_templates(shop, tmp_path):
    templates, model = ["a {}", "a red {name}, on a table"], aetlab.load_model("tiny-clip")
    run = aetlab.attack(shop, "tiny-clip", "bim", limit=4, templates=templates, out=tmp_path / "run")
    scored = aetlab.evaluate(run.folder, "tiny-clip")
    names = [name.replace("_", " ") for name in sorted(NAMES)]
    texts = torch.stack([model.encode_text([f"a {name}", f"a red {name}, on a table"]).sum(0) for name in names])
    clean = model.as_input(aetlab.data.images.pixels([run.clean_photo(pair) for pair in run.pairs]))
    logits = 100 * model.encode_image(clean) @ torch.nn.functional.normalize(texts).T
    expected = torch.nn.functional.cross_entropy(logits, torch.tensor(scored.queries["label"]), reduction="none")
    np.testing.assert_allclose(scored.queries["loss_clean"], expected, atol=1e-3)
    assert (scored.queries["loss_both"] > scored.queries["loss_clean"]).all()
    assert "among 4 class names" in repr(scored)
    with pytest.raises(AetlabError, match=r"has no \{\}"):
        aetlab.attack(shop, "tiny-clip", "bim", templates="a photo")


def test_a_dual_encoder_is_never_given_imagenets_names_for_the_users_numbers(tmp_path, capsys):
    folder = write_set(tmp_path / "set", Linear(), names="0123")[0]
    command = ["attack", str(folder), "--source", "tiny-clip", "--attack", "fgsm", "--out", str(tmp_path / "run")]
    assert main(command) == 2
    assert "--classes" in capsys.readouterr().err
    assert main([*command, "--classes", "cat,cup,coin,rocket", "--template", "a {}"]) == 0
    assert set(aetlab.evaluate(tmp_path / "run", "tiny-siglip").queries["class"]) == {"cat", "cup", "coin", "rocket"}


def test_dual_encoders_join_a_classifier_in_an_ensemble(shop):
    run = aetlab.attack(shop, [named(), "tiny-clip"], "bim", limit=4)
    queries = aetlab.evaluate(run, [named(), "tiny-clip"]).queries
    assert run.record["per_image"]["gradient_passes"] == 20
    assert (queries.groupby("target")["loss_both"].mean() > queries.groupby("target")["loss_clean"].mean()).all()


@pytest.mark.parametrize(
    ("label", "cause"), [(lambda i: i + 1, "count from 1"), (lambda i: (7 * i + 3) % 1000, "another order, such as")]
)
def test_labels_in_another_numbering_stop_the_attack(label, cause, tmp_path):
    model = twin(after=lambda z: 10 * z, count=1000)
    folder = write_set(tmp_path / "set", model, 12, label=label)[0]
    with pytest.raises(AetlabError, match=f"only 0 of 12 clean images.*{cause}"):
        aetlab.attack(folder, model, "bim", limit=2)
    assert "stages" not in aetlab.store.entries.Store().sizes()
    assert len(aetlab.attack(folder, "tiny-resnet", "fgsm", limit=2).pairs) == 2  # It is no judge of labels.


def test_a_small_set_of_few_classes_runs_however_wrong_the_model_is(tmp_path):
    model = twin(after=lambda z: 10 * z, count=1000)
    assert len(aetlab.attack(write_set(tmp_path, model, 12, label=lambda i: i % 2)[0], model, "fgsm").pairs) == 12


def test_two_models_are_compared_from_the_command_line(attack, tmp_path, capsys):
    run = attack("bim", "tiny-vit", out=tmp_path / "run")
    rises = aetlab.evaluate(run, ["tiny-vit", "tiny-resnet"]).margins["value"]
    gap = aetlab.compare(run.folder, targets="tiny-vit,tiny-resnet").data.set_index("metric")["value"]
    assert gap["loss_rise"] == pytest.approx(rises[0] - rises[1], abs=1e-3)
    assert main(["compare", str(run.folder), "--targets", "tiny-vit,tiny-resnet"]) == 0
    assert "tiny-vit − tiny-resnet" in capsys.readouterr().out


def test_splits_are_not_taken_for_classes_nor_a_list_of_classes_for_labels(tmp_path):
    for split in ("train", "val"):
        write_set(tmp_path / split, Linear(), names=NAMES)
    (tmp_path / "val/classes.txt").write_text("\n".join(NAMES))
    with pytest.raises(AetlabError, match="divided into train, val"):
        aetlab.load_data(tmp_path)
    assert {each.class_name for each in aetlab.load_data(tmp_path / "val").examples} == set(NAMES)


def test_a_target_with_no_names_is_not_trusted_to_share_the_sources_order(tmp_path):
    run = aetlab.attack(write_set(tmp_path, Linear(), 40, NAMES)[0], named(), "fgsm")
    backwards = twin(after=lambda z: z.flip(1))
    backwards.classes = 4
    with pytest.raises(AetlabError, match="another order"):
        aetlab.evaluate(run, backwards)
