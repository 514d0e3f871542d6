import shutil
import sys

import pandas as pd
import pytest

import aetlab
from aetlab import AetlabError
from aetlab.attacks.retrieval import evolution
from aetlab.cli import main
from aetlab.report import saved
from aetlab.report.agreement import agreement
from aetlab.report.evaluation import Evaluation
from aetlab.stats.metrics import differences, transferred
from aetlab.support import places
from conftest import SMALL, run_notebook

NOTEBOOK = "04_main_tables"
GIVEN = {**SMALL, "targets": ["tiny-clip", "tiny-siglip"], "offset": 3}


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Runs `work` on a study as `reproduce` would, and returns the report's folder and the result."""

    def run(work, name="report", **changes):
        with monkeypatch.context() as patch:
            patch.setenv("AETLAB_PROFILE", "mine")
            patch.setenv("AETLAB_OUT", str(folder := tmp_path / name))
            result = work(aetlab.Study(NOTEBOOK, GIVEN | changes))
        saved.write_parameters(folder / "scores" / NOTEBOOK, "mine", GIVEN | changes)
        return folder, result

    return run


def forbid_models_and_data(monkeypatch):
    for name in ("models.loading.locate", "data.loading.load_embedded", "data.loading.find_data"):
        monkeypatch.setattr(f"aetlab.{name}", None)


def test_a_replay_gives_the_runs_own_rows_under_new_names(record, monkeypatch):
    def work(study, label="old"):
        boxes = study.sweep({label: {"attack": "pgd"}}, task="grounding", targets=["tiny-albef"], offset=0)
        return study.sweep({label: {"attack": "sga"}, "pgd": {"attack": "pgd"}}), boxes.drop(columns="text")

    folder, live = record(work)
    forbid_models_and_data(monkeypatch)
    for ran, again in zip(live, work(aetlab.Study(NOTEBOOK, {"replay": folder}), "new"), strict=True):
        assert set(again.pop("notes")) == {saved.REPLAYED}
        assert set(ran) - set(again) <= {"notes", "photo", "frame", "map", "boxes"}
        pd.testing.assert_frame_equal(again, ran[list(again)].replace("old", "new"))


def test_saved_scores_hold_none_of_a_sets_expressions(record):
    folder, rows = record(lambda study: study.sweep(["noise"], task="grounding", offset=0, targets=["tiny-clip"]))
    (scores,) = saved.read_scores(folder / "scores" / NOTEBOOK)
    assert rows["text"].str.len().min() > 0
    assert set(scores.queries()["text"]) == {""}
    assert list(scores.queries()["iou"]) == pytest.approx(list(rows["iou"]))


def test_a_replay_sets_the_runs_parameters_and_lets_the_reader_narrow_them(record, caplog):
    folder, _ = record(lambda study: study.sweep(["pgd", "sga"]))
    study = aetlab.Study(NOTEBOOK, variables := {"replay": str(folder), "limit": 8})
    assert (variables["limit"], study.parameters.offset) == (2, 3)
    assert "The replay sets limit = 2" in caplog.text
    assert set(study.sweep(["sga"], targets=["tiny-siglip"])["target"]) == {"tiny-siglip"}
    variables["replay"] = None
    assert study.parameters.offset == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"limit": 3}, "limit = 2 and not 3"),
        ({"steps": 2}, "steps = 1 and not 2"),
        ({"precision": "float32"}, "precision = auto and not float32"),
        ({"targets": ["tiny-albef"]}, "targets = "),
        ({"defence": "jpeg:75"}, "defence = None and not jpeg:75"),
        ({"attack": "sga"}, "do not have mine"),
    ],
)
def test_a_replay_never_answers_for_a_job_that_did_not_run(record, change, cause):
    folder, _ = record(lambda study: study.sweep(["pgd"]))
    with pytest.raises(AetlabError, match=cause):
        aetlab.Study(NOTEBOOK, {"replay": folder}).sweep({"mine": {"attack": "pgd", **change}})


def test_a_replay_notices_an_edit_to_the_readers_function(record):
    def weighted(weight):
        def loss(image, captions, clean):
            return -(image * (captions + weight * clean)).sum(-1)

        return {"mine": {"attack": "sga", "loss": loss}}

    folder, live = record(lambda study: study.sweep(weighted(5)))
    study = aetlab.Study(NOTEBOOK, {"replay": folder})
    assert study.sweep(weighted(5))["margin_both"].equals(live["margin_both"])
    with pytest.raises(AetlabError, match="The nearest has loss = "):
        study.sweep(weighted(6))
    with pytest.raises(AetlabError, match="no pairs"):
        study.run("pgd").pairs  # noqa: B018


OWN_FILES = {
    "my_loss.py": """
import my_parts
from my_parts import blend

SCALES = [1.0]

def loss(image, captions, clean, weight=5):  # Away from both.
    goal = sum(SCALES[0] * each for each in [blend(captions, clean, weight)])
    return my_parts.sign() * (image * goal).sum(-1)
""",
    "my_parts.py": "def blend(a, b, weight):\n    return a + weight * b\n\ndef sign():\n    return -1\n",
}


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("Away from both", "Reworded", True),
        ("weight=5", "weight=60", False),
        ("[1.0]", "[2.25]", False),
        ("a + weight * b", "a - weight * b * 2", False),
        ("return -1", "return 1", False),
    ],
)
def test_a_replay_follows_all_that_the_readers_function_reaches(record, tmp_path, monkeypatch, old, new, is_same):
    def sweep(study, edit=("", "")):
        for name, text in OWN_FILES.items():
            (tmp_path / name).write_text(text.replace(*edit))
        try:
            return study.sweep({"mine": {"attack": "sga", "loss": "my_loss:loss"}})
        finally:
            del sys.modules["my_loss"], sys.modules["my_parts"]

    monkeypatch.syspath_prepend(tmp_path)
    folder, live = record(sweep)
    study = aetlab.Study(NOTEBOOK, {"replay": folder})
    if is_same:
        assert sweep(study, (old, new))["margin_both"].equals(live["margin_both"])
    else:
        with pytest.raises(AetlabError, match="The nearest has loss = "):
            sweep(study, (old, new))


def test_a_replay_compares_in_one_precision_where_the_report_has_that(record, monkeypatch):
    def on_a_machine_with(precision, attacks):
        monkeypatch.setattr("aetlab.runs.prepared.chosen_precision", lambda *_: precision)
        return record(lambda study: study.sweep(attacks), precision)

    folder, half = on_a_machine_with("bfloat16", ["pgd"])
    other, full = on_a_machine_with("float32", ["pgd", "sga"])
    (other / "scores" / NOTEBOOK).rename(folder / "scores" / "05_beside")
    study = aetlab.Study(NOTEBOOK, {"replay": folder})
    assert not half["margin_both"].equals(full.query("variant == 'pgd'")["margin_both"])
    assert study.sweep(["pgd"])["margin_both"].equals(half["margin_both"])
    assert study.sweep(["pgd", "sga"])["margin_both"].equals(full["margin_both"])


def test_bad_scores_are_named(record, tmp_path):
    folder, _ = record(lambda study: study.sweep(["pgd"]))
    with pytest.raises(AetlabError, match=r"has no saved scores.*bench"):
        aetlab.reproduce(replay=tmp_path / "nothing")
    with pytest.raises(AetlabError, match=f"no scores for 01_motivation, only for {NOTEBOOK}"):
        aetlab.reproduce(replay=folder, only="01")
    (file,) = folder.glob("scores/*/*.parquet")
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(AetlabError, match=f"{file.name} is damaged"):
        aetlab.Study(NOTEBOOK, {"replay": folder}).sweep(["pgd"])


def test_the_shipped_verdicts_follow_from_the_shipped_scores(monkeypatch):
    forbid_models_and_data(monkeypatch)
    run_notebook("01", replay="bench")
    ours, shipped = (
        pd.read_csv(folder / "tables/01_verdicts.csv")
        for folder in (places.report(), places.shipped("outputs") / "bench")
    )
    pd.testing.assert_frame_equal(ours.drop(columns="profile"), shipped.drop(columns="profile"), rtol=1e-4)


def test_a_verdicts_method_is_that_of_the_variants_that_it_compares(monkeypatch):
    forbid_models_and_data(monkeypatch)
    run_notebook("03", replay="bench")
    verdicts = pd.read_csv(places.report() / "tables/03_verdicts.csv")
    on_weights = verdicts["comparison"].str.contains("weights")
    assert set(on_weights) == {True, False}
    assert verdicts["method"].str.contains("bfloat16").tolist() == on_weights.tolist()
    assert verdicts["method"].str.contains("int8").tolist() == (~on_weights).tolist()


def test_sound_runs_on_two_kinds_of_processor_agree(tmp_path):
    bench, made = places.shipped("scores") / "bench", []
    (name,) = {file.name for file in bench.glob("03*/*.parquet")} & {file.name for file in bench.glob("04*/sa-aet*")}
    for notebook in ("03_hyperparameters", "04_main_tables"):
        (folder := tmp_path / notebook / "scores" / NOTEBOOK).mkdir(parents=True)
        for file in (name, saved.PARAMETERS):
            shutil.copy(bench / notebook / file, folder)
        made += saved.read_scores(folder)[0].made
    assert [each["hardware"]["instructions"] for each in made] == ["AVX512", "AVX2"]
    assert [each["settings"]["precision"] for each in made] == ["bfloat16", "int8"]
    checks = aetlab.compare(tmp_path / "03_hyperparameters", tmp_path / "04_main_tables").data
    assert checks["agrees"].all()
    assert checks["target"].nunique() == 5  # Four models, and any.


@pytest.mark.parametrize(
    ("ours", "peer", "measure"),
    [("swift", "tgr", "loss_rise"), ("swift", "att", "loss_rise"), ("swift-max", "sadca", "margin_drop_image_only")],
)
def test_the_manuals_figures_against_peers_follow_from_their_scores(ours, peer, measure):
    docs = places.shipped("docs")
    first, second = (Evaluation.read(docs / "peers" / name).queries for name in (ours, peer))
    (gap,) = differences(transferred(first), second, [measure], by=()).itertuples()
    said = f"{gap.value:+.2f} [{gap.low:+.2f}, {gap.high:+.2f}]".replace("-", "−")
    assert said in (docs / "measurements.md").read_text(encoding="utf-8")


def test_shipped_scores_hold_no_path_of_a_machine():
    files = list(places.shipped("scores").glob("*/*/*.parquet"))
    said = [
        str(vars(each) | {"path": ""})
        for folder in {file.parent for file in files}
        for each in saved.read_scores(folder)
    ]
    assert len(said) == len(files) > 50
    assert [each for each in said if "'/" in each] == []


def test_another_precision_agrees_and_other_data_is_not_compared(record):
    first, _ = record(lambda study: study.sweep(["sga"]), "a", precision="float32")
    second, _ = record(lambda study: study.sweep(["sga", "pgd"]), "b", precision="bfloat16")
    assert "agrees with" in (said := aetlab.compare(second, first).caption)
    assert "on the 1 of its 2 jobs that both have" in said
    assert main(["compare", str(first), str(second)]) == 0
    (scores,) = saved.read_scores(first / "scores" / NOTEBOOK)
    scores.made[0]["data"]["digest"] = "other"
    saved.write_scores(scores.path.parent, scores.asked, scores.made, scores.targets, scores.queries())
    with pytest.raises(AetlabError, match="Their files of demo differ"):
        agreement(first, second)


def test_an_attack_that_steps_the_wrong_way_disagrees(record, monkeypatch, capsys):
    size = {"limit": 12, "steps": 5, "eps": "32/255", "step_size": "8/255"}
    sound, _ = record(lambda study: study.sweep(["sga"]), "a", **size)
    away = evolution.away_from_captions
    monkeypatch.setattr(evolution, "away_from_captions", lambda *given: -away(*given))
    broken, _ = record(lambda study: study.sweep(["sga"]), "b", **size)
    assert main(["compare", str(broken), str(sound)]) == 1
    assert "DOES NOT AGREE" in capsys.readouterr().out


def altered(profile, notebook, folder, change):
    """A report that has the shipped scores of that notebook, but for one change."""
    shipped, own = saved.find(profile) / notebook, folder / "scores" / notebook
    saved.write_parameters(own, profile, {})
    for each in saved.read_scores(shipped):
        saved.write_scores(own, each.asked, each.made, each.targets, change(each.queries()))
    return folder


def without_the_image(rows):
    same = {"both": "text_only", "image_only": "clean"} if "rank_text_only" in rows else {"both": "clean"}
    columns = {name: name.replace(new, old) for new, old in same.items() for name in rows if name.endswith(new)}
    return rows.assign(**{name: rows[source] for name, source in columns.items()})


@pytest.mark.parametrize(
    ("profile", "notebook"), [("demo", "01_motivation"), ("demo", "08_fapa"), ("bench", "01_motivation")]
)
def test_an_attack_that_leaves_its_images_alone_fails_against_the_shipped_scores(profile, notebook, tmp_path):
    assert agreement(altered(profile, notebook, tmp_path / "same", lambda rows: rows)).data["agrees"].all()
    checks = agreement(altered(profile, notebook, tmp_path / "idle", without_the_image)).data
    assert not checks.groupby("variant")["agrees"].all().any()


def test_one_wrong_clean_answer_in_a_small_run_fails(tmp_path):
    def one_more_wrong(rows):
        rows.loc[rows["rank_clean"].idxmin(), "rank_clean"] = 2
        return rows

    failed = agreement(altered("demo", "01_motivation", tmp_path, one_more_wrong)).data.query("not agrees")
    assert set(failed["measure"]) == {"right when clean (tr)"}


def test_reproduce_fails_on_damaged_scores_and_not_on_other_jobs(tmp_path, monkeypatch, capsys):
    folder = altered("demo", "01_motivation", tmp_path, lambda rows: rows)
    monkeypatch.setattr(aetlab, "reproduce", lambda **_: folder)
    assert main(["reproduce"]) == 0
    assert "agrees with demo" in capsys.readouterr().out
    files = list(folder.glob("scores/*/*.parquet"))
    files[0].write_bytes(b"")
    assert main(["reproduce"]) == 2
    for file in files:
        file.unlink()
    assert main(["reproduce"]) == 0
    assert "no job in common" in capsys.readouterr().out


def test_a_report_in_a_folder_named_like_its_profile_is_not_its_own_reference(tmp_path, monkeypatch):
    altered("demo", "01_motivation", tmp_path / "demo", without_the_image)
    monkeypatch.chdir(tmp_path)
    assert main(["compare", "demo"]) == 1
