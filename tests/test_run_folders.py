"""Run folders and paid replies are the user's data. Those in released/ were written by version 0.1.0."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import aetlab
from aetlab import AetlabError
from aetlab.models.hosted import Hosted

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize(("name", "target"), [("retrieval", "tiny-siglip"), ("classification", "tiny-resnet")])
def test_a_released_run_opens_and_scores_as_it_did(name, target, tmp_path):
    folder = shutil.copytree(RELEASED / name, tmp_path / name)
    aetlab.evaluate(folder, target)
    now, then = (pd.read_csv(each / "queries.csv") for each in (folder, RELEASED / name))
    pd.testing.assert_frame_equal(now[then.columns], then, atol=1e-4)
    assert aetlab.compare(folder, RELEASED / name).data["value"].abs().max() < 0.01
    aetlab.evaluate(folder, "tiny-clip")
    assert set(pd.read_csv(folder / "results.csv")["target"]) == {target, "tiny-clip"}


def test_released_replies_are_not_paid_for_again(monkeypatch):
    monkeypatch.setenv("AETLAB_REPLIES", str(RELEASED / "paid-replies"))
    monkeypatch.setattr(Hosted, "ask", lambda *_: pytest.fail("A request was made."))
    study = aetlab.Study("06_mllm", {"sources": "tiny-clip", "judge": "tiny-clip", "limit": 2})
    rows = study.sweep(
        [lambda model, images, captions: (None, None)], task="description", targets=["openai:m@http://127.0.0.1/v1"]
    )
    assert set(rows["text"]) == {"A paid reply."}


def test_a_second_target_joins_the_first(attack, tmp_path):
    run = attack("pgd", out=tmp_path / "run")
    for target in ("tiny-clip", "tiny-siglip", "tiny-clip"):
        aetlab.evaluate(run.folder, target)
    results = pd.read_csv(run.folder / "results.csv")
    assert results["target"].value_counts().to_dict() == {"tiny-clip": 24, "tiny-siglip": 24}
    assert len(json.loads((run.folder / "evaluation.json").read_text())["targets"]) == 2
    aetlab.evaluate(run.folder, "tiny-clip", baseline="original")
    assert set(pd.read_csv(run.folder / "results.csv")["target"]) == {"tiny-clip"}


def test_scores_never_land_beside_another_attacks_images(attack, tmp_path):
    first = attack("pgd", out=tmp_path / "run")
    attack("noise", out=tmp_path / "run")
    aetlab.evaluate(first, "tiny-clip")
    assert not (tmp_path / "run/results.csv").exists()


def test_a_run_that_moved_with_its_data_finds_it(attack, photos, tmp_path):
    attack("pgd", data=photos / "test.json", out=photos / "runs/a")
    moved = photos.rename(tmp_path / "elsewhere")
    assert aetlab.evaluate(moved / "runs/a", "tiny-clip").queries["image"].nunique() == 3
    with pytest.raises(AetlabError, match=r"no longer at .*--data"):
        aetlab.evaluate((moved / "runs/a").rename(tmp_path / "alone"), "tiny-clip")
