import json
import subprocess
import sys

import pandas as pd
import pytest

from aetlab.cli import main
from aetlab.support import places

ATTACK = "attack demo --source tiny-clip --limit 4 --attack"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def test_attack_evaluate_compare(tmp_path, capsys):
    assert main(f"{ATTACK} sa-aet --offset 2 --set masked_lm=tiny-bert steps=2 --set eps=16/255 --out a".split()) == 0
    assert main(f"{ATTACK} pgd --offset 3 --out b".split()) == 0
    pairs = json.loads((tmp_path / "a/pairs.json").read_text())
    assert [pair["original"] for pair in pairs] == ["motorcycle", "pagoda", "astronaut", "dahlia"]
    assert all((tmp_path / "a" / pair["image"]).is_file() and len(pair["caption"]) == 5 for pair in pairs)
    assert main("compare a b".split()) == 2
    for run in "ab":
        assert main(f"evaluate {run} --targets tiny-clip,tiny-albef".split()) == 0
    results = pd.read_csv("a/results.csv").set_index(["target", "metric"])
    assert list(results.columns[:6]) == ["source", "attack", "value", "low", "high", "n"]
    assert len(results) == 2 * 24
    clean = results.loc["tiny-clip", "ir_clean@10"]
    assert clean["n"] == 20
    assert results.loc["tiny-clip", "ir_asr@10"]["n"] == round(clean["value"] / 5)
    capsys.readouterr()
    assert main("compare a b".split()) == 0
    assert "sa-aet on tiny-clip minus pgd on tiny-clip, paired on 3 images" in capsys.readouterr().out


def test_a_users_attack_from_a_module(tmp_path):
    (tmp_path / "my_attacks.py").write_text(
        "import torch\n"
        "def push(model, images, captions, *, eps, rounds=1):\n"
        "    for _ in range(rounds):\n"
        "        x = images.clone().requires_grad_()\n"
        "        texts = torch.stack([model.encode_text(group).sum(0) for group in captions])\n"
        "        (gradient,) = torch.autograd.grad((model.encode_image(x) * texts).sum(), x)\n"
        "    return images - eps * gradient.sign(), captions\n"
    )
    assert main(f"{ATTACK} my_attacks:push --set rounds=3 --out run".split()) == 0
    assert json.loads((tmp_path / "run/run.json").read_text())["per_image"]["gradient_passes"] == 3
    assert main("evaluate run --targets tiny-clip".split()) == 0
    queries = pd.read_csv("run/queries.csv")
    assert (queries["similarity_both"] < queries["similarity_clean"]).all()
    assert set(queries["attack"]) == {"my_attacks:push"}


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        ("sga --set eps=8", "write 8/255"),
        ("sga --set eps=0.001", "below 1/255"),
        ("sga --set eps=true", "write a number"),
        ("sga --set stpes=3", "Did you mean 'steps'"),
        ("sga --set steps=0", "steps = 0"),
        ("sga --set text_weights=1,1,1", "sum to 1"),
        ("sga --set eps", "KEY=VALUE"),
        ("pgd --set samples=3", "setting of pgd"),
        ("saaet", "Did you mean 'sa-aet'"),
        ("nowhere:nothing", "Cannot import"),
        ("pgd --source clip-vit-b33", "Did you mean 'clip-vit-b32'"),
        ("pgd --source tiny-bert", "cannot be a source"),
        ("pgd --offset 30", "from 0 to 29"),
        ("pgd --limit 0", "--limit must be 1 or more"),
    ],
)
def test_bad_arguments_are_refused_with_the_fix(arguments, fix, capsys, tmp_path):
    assert main(f"{ATTACK} {arguments} --out run".split()) == 2
    assert fix in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        f"{ATTACK} sga --set eps=8 --out x",
        f"{ATTACK} sga --limit 0 --out x",
        "attack absent.csv --source tiny-clip --attack sga --out x",
        "evaluate absent --targets tiny-clip",
        "compare absent .",
        "bench --source clip",
        "reproduce --data absent",
        "validate --only 77",
    ],
)
def test_refusing_an_argument_loads_no_torch(arguments):
    code = f"import sys; from aetlab.cli import main; print(main({arguments.split()}), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "2 False"


def test_nothing_but_an_earlier_runs_files_is_overwritten(photos, tmp_path, capsys):
    assert main(f"attack {photos}/test.json --source tiny-clip --attack pgd --out {photos}".split()) == 2
    assert "holds the input data" in capsys.readouterr().err
    assert main(f"{ATTACK} pgd --out {photos}".split()) == 2
    assert "not from aetlab" in capsys.readouterr().err
    main(f"{ATTACK} pgd --out run".split())
    main("evaluate run --targets tiny-clip".split())
    (tmp_path / "run/images/notes.txt").write_text("mine")
    assert main(f"{ATTACK} pgd --limit 1 --out run".split()) == 0
    assert {path.name for path in tmp_path.glob("run/**/[!.]*.*")} == {
        "run.json",
        "pairs.json",
        "000000_cat.png",
        "notes.txt",
    }


def test_changed_data_is_noticed(photos, capsys):
    main(f"attack {photos} --source tiny-clip --attack pgd --out run".split())
    (photos / "test.json").write_text((photos / "test.json").read_text().replace("rocket", "tower"))
    assert main("evaluate run --targets tiny-clip".split()) == 2
    assert "has changed since the attack" in capsys.readouterr().err


def test_comparing_saved_scores_loads_no_torch():
    folders = [str(places.shipped("docs") / "peers" / name) for name in ("swift", "att")]
    code = f"import sys; from aetlab.cli import main; print(main({['compare', *folders]}), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("0 False\n")


def test_bench_reports_passes(capsys):
    assert main("bench --source tiny-clip --attacks pgd,sga --limit 1 --set masked_lm=tiny-bert steps=2".split()) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-2:]]
    assert [(row[0], row[3]) for row in rows] == [("pgd", "2"), ("sga", "10")]
