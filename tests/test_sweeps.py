"""Sweeps as people use them in JupyterLab: with cells edited, and run out of order."""

import json
import sys
from functools import partial

import pandas as pd
import pytest

import aetlab
from aetlab import AetlabError
from conftest import SMALL


@pytest.fixture
def variables():
    return dict(SMALL)


@pytest.fixture
def study(variables):
    variables["study"] = aetlab.Study("04_main_tables", variables)
    return variables["study"]


def shift(model, images, captions, *, eps, sign=1):
    return images + sign * eps


def with_first_entries(photos, count):
    path = photos / f"first-{count}.json"
    path.write_text(json.dumps(json.loads((photos / "test.json").read_text())[:count]))
    return path


def test_a_sweep_uses_the_values_that_the_user_sees(study, variables):
    study.sweep(["pgd"])
    variables |= {"eps": "2/255", "limit": 3}
    queries = study.sweep(["pgd"])
    assert (set(queries["eps"]), queries["image"].nunique()) == ({2}, 3)


def test_a_sweep_reads_the_data_file_as_it_is_now(photos):
    path = with_first_entries(photos, 2)
    study = aetlab.Study("04_main_tables", {**SMALL, "data": str(path), "limit": None})
    study.sweep(["pgd"])
    path.write_text((photos / "test.json").read_text())
    assert study.sweep(["pgd"])["image"].nunique() == 3


def test_a_notebook_keeps_variables_of_its_own(variables):
    own = {"momenta": [0.5, 1.0], "limits": [2, 4], "eps2": "4/255", "baselines": ["sga"], "label": "mine"}
    aetlab.Study("04_main_tables", variables := variables | own)
    assert own.items() <= variables.items()


@pytest.mark.parametrize(
    "slip", [{"limt": 2}, {"Limit": 2}, {"esp": "4/255"}, {"epsilon": "4/255"}, {"source": "tiny-albef"}]
)
def test_a_near_miss_is_refused_every_time(slip, study, variables):
    fresh = SMALL | slip
    variables |= slip
    for attempt in [lambda: aetlab.Study("04_main_tables", fresh), lambda: study.sweep(["pgd"])] * 2:
        with pytest.raises(AetlabError, match="Did you mean"):
            attempt()


def test_a_loops_variable_is_no_near_miss(study, variables):
    variables |= {"target": "tiny-siglip", "seed": 7, "step": 3}
    assert set(study.sweep(["pgd"], seeds=[7])["seed"]) == {7}


def test_naming_a_profile_in_a_cell_does_not_make_the_caption_say_so(variables):
    study = aetlab.Study("04_main_tables", variables | {"profile": "bench"})
    assert "bench" not in study.report.rates("t", "T", study.sweep(["pgd"]), ["asr@1"]).caption


def test_attacks_of_one_name_get_a_row_each(study):
    def pgd(model, images, captions):
        return images

    twins = [partial(shift, sign=1), partial(shift, sign=-1), lambda m, x, c: x + 0.02, lambda m, x, c: x - 0.02]
    queries = study.sweep([*twins, pgd, "pgd"])
    table = study.report.rates("t", "T", queries, ["margin_drop"], ["variant"], paper=["III"]).data
    assert table["value"].nunique() == 6
    assert table.dropna(subset="published_mean (III)")["value"].item() != 0


def test_paths_are_told_apart_by_what_they_name(study, photos):
    names = [with_first_entries(photos, count).name for count in (2, 3, 2)]
    assert [study.sweep(["pgd"], data=photos / name)["gallery"][0] for name in names] == [2, 3, 2]


def test_other_tasks_apply_each_variants_defence_and_data(study):
    choices = {"task": "grounding", "attack": "pgd", "targets": ["tiny-albef"], "limit": 1}
    rows = study.sweep({"plain": {}, "blurred": {"defence": "blur:20"}}, **choices).drop_duplicates("variant")
    assert set(rows["variant"]) == {"no attack", "plain", "no attack, blur:20", "blurred"}
    assert len({photo.open().tobytes() for photo in rows["photo"]}) == 4


def test_variants_on_two_sets_are_each_scored_against_their_own(study, photos, monkeypatch):
    def references(rows, dataset, *_):
        return rows.assign(reference=[dataset.examples[index].captions[0] for index in rows["image"]])

    monkeypatch.setattr("aetlab.scoring.downstream.score_captioning", references)
    variants = {"a": {"data": "demo"}, "b": {"data": str(photos)}}
    rows = study.sweep(variants, attack="pgd", task="captioning", targets=["tiny-smolvlm"], limit=1)
    firsts = {"a": aetlab.load_data("demo").captions[0], "b": "a red cat on a table"}
    assert rows.set_index("variant")["reference"][["a", "b"]].to_dict() == firsts


def test_gaps_pair_within_each_data_set(study):
    one = study.sweep(["pgd", "noise"], limit=3)
    gaps = study.report.gaps("t", "T", pd.concat([one, one.assign(data="other")]), "noise", ["margin_drop"]).data
    assert gaps[["n", "images"]].to_numpy().tolist() == [[36, 6]]


def test_any_other_column_is_its_plain_mean(study):
    queries = study.sweep(["pgd"])
    table = study.report.rates("t", "T", queries, ["rank_clean"]).data
    assert table["value"].item() == pytest.approx(queries.groupby("direction")["rank_clean"].mean().mean())


def test_one_value_serves_as_a_list(study):
    queries = study.sweep("sga", targets="tiny-albef", seeds=1)
    assert queries[["variant", "target", "seed"]].drop_duplicates().to_numpy().tolist() == [["sga", "tiny-albef", 1]]
    with pytest.raises(AetlabError, match="List one or more attacks"):
        study.sweep([])


def test_a_notebook_finds_an_attack_beside_the_makefile(study, tmp_path, monkeypatch):
    for name in ("notebooks", "params"):
        (tmp_path / name).mkdir()
    (tmp_path / "beside.py").write_text("def f(model, images, captions):\n    return images + 0.02\n")
    monkeypatch.chdir(tmp_path / "notebooks")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    assert set(study.sweep(["beside:f"])["variant"]) == {"beside:f"}


def test_a_notebook_shows_an_errors_message_alone():
    assert AetlabError("Write 8/255.")._render_traceback_() == ["AetlabError: Write 8/255."]
