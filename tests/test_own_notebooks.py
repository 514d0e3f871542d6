"""What runs in JupyterLab runs under `reproduce`, and what cannot run is refused in a line."""

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest

import aetlab
from aetlab import AetlabError
from aetlab.cli import main
from conftest import SMALL, noise_image

SET_UP = "import aetlab\nstudy = aetlab.Study('10_mine', globals())"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    main(["init", str(tmp_path / "mine")])
    monkeypatch.chdir(tmp_path / "mine")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    Path("small.yaml").write_text(json.dumps(SMALL))


def write_notebook(parameters, *cells):
    def cell(code):
        tags = ["parameters"] if code is parameters else ["jobs"] if "sweep" in code else []
        return nbformat.v4.new_code_cell(code, metadata={"tags": tags})

    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[*map(cell, [parameters, *cells])], metadata=kernel), "notebooks/10_mine.ipynb"
    )


def test_a_notebook_with_its_own_parameters_attacks_and_models_is_reproduced(capsys):
    write_notebook(
        "momenta = [0.5]\nlimit = 1",
        SET_UP,
        "mine = aetlab.load_model(aetlab.load_model('tiny-vit').module, 'mine')\nTHREE = 3",
        "import aetlab\nvit = aetlab.load_model('tiny-vit')\nstudy.sweep(['fgsm'], sources=[vit], targets=[vit]);",
        "q = study.sweep({f'm={m}': {'momentum': m} for m in momenta}, attack='mi', sources=[mine], targets=[mine])",
        "print(*q['variant'].unique(), study.report.provenance)",
    )
    Path("small.yaml").write_text(json.dumps({**SMALL, "momenta": [0.25, 2]}))
    page = (aetlab.reproduce("small.yaml", "10") / "10_mine.html").read_text()
    assert "m=0.25 m=2 Profile small" in page
    assert "Not counted, but it will run: a cell of 10_mine: name 'mine' is not defined" in capsys.readouterr().out


def test_one_notebooks_parameters_do_not_block_the_others(capsys):
    write_notebook("momenta = [0.5]\nplace = Path('needs an import')\neps = 8", SET_UP)
    assert main("reproduce --profile small.yaml --only 01 --plan".split()) == 0


def test_a_users_classifier_attack_is_planned_on_data_with_only_labels(capsys):
    Path("labelled/0").mkdir(parents=True)
    noise_image(0).save("labelled/0/a.png")
    Path("own_attack.py").write_text("def push(model, images, labels, *, eps):\n    return images + eps\n")
    write_notebook("limit = 1", SET_UP, "study.sweep(['own_attack:push'])")
    Path("own.yaml").write_text("{data: labelled, sources: tiny-vit, targets: tiny-resnet}")
    assert (aetlab.reproduce("own.yaml", "10") / "10_mine.html").exists()


def test_a_plan_without_its_data_says_what_is_missing_and_where_to_get_it(capsys, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert main("reproduce --profile bench --only 04,05 --plan".split()) == 2
    said = capsys.readouterr().err
    assert "Hodosh" in said
    assert "salesforce/ALBEF" in said
    assert "Did you mean" not in said


def test_ctrl_c_in_reproduce_ends_in_one_line():
    write_notebook("limit = 1", "import time\nopen('running', 'w').close()\ntime.sleep(100)")
    process = subprocess.Popen(
        [sys.executable, "-m", "aetlab", "reproduce", "--profile", "small.yaml", "--only", "10"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not Path("running").exists():
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    said = process.communicate(timeout=60)[1]
    assert (process.returncode, len(said.strip().splitlines())) == (130, 1), said


def test_a_store_that_cannot_be_cleared_says_so(attack, monkeypatch, capsys):
    def read_only(_):
        raise OSError(30, "Read-only file system")

    attack("noise")
    monkeypatch.setattr(shutil, "rmtree", read_only)
    assert main(["store", "--clear"]) == 2
    assert "Read-only file system" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["deep.json", "deep.jsonl", "deep.yaml"])
def test_endless_nesting_is_refused(name):
    Path(name).write_text("[" * 100_000 + "]" * 100_000)
    with pytest.raises(AetlabError, match=name):
        aetlab.reproduce(name) if name.endswith("yaml") else aetlab.load_data(name)


def test_aliases_that_stand_for_millions_of_values_are_refused():
    levels = ", ".join(f"&a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 7))
    Path("aliases.yaml").write_text(f"seeds: [&a0 [1], {levels}]")
    with pytest.raises(AetlabError, match=r"aliases.yaml is past the limit"):
        aetlab.reproduce("aliases.yaml")


def test_an_endless_word_is_refused(photos):
    (photos / "test.json").write_text(json.dumps([{"image": "images/a.jpg", "caption": "x" * 1_000_000}]))
    with pytest.raises(AetlabError, match="past the limit of 2,000 characters"):
        aetlab.load_data(photos)
