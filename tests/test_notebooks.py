import re
import shutil
import symtable
from contextlib import closing
from pathlib import Path

import nbformat
import pandas as pd
import psutil
import pytest

import aetlab
from aetlab import AetlabError
from aetlab.lab.counts import count_problems
from aetlab.lab.kernels import Kernel, kernels
from aetlab.lab.nbval_plugin import forgiven
from aetlab.lab.parameters import Shared, shared_in
from aetlab.lab.plan import Plan
from aetlab.lab.profiles import Notebook, defaults, load_profile
from aetlab.lab.render import render
from aetlab.lab.reproduce import comes_out_the_same
from aetlab.report import published
from aetlab.support import places
from conftest import run_notebook


def profile(tmp_path, text):
    (tmp_path / "mine.yaml").write_bytes(text.encode())
    return tmp_path / "mine.yaml"


def test_a_notebook_opened_in_the_lab_runs_the_demo_profile():
    for notebook in load_profile("demo")[1]:
        cell = defaults(notebook.path)
        assert notebook.parameters == shared_in(cell), notebook.name
        own = {
            name: value for name, value in notebook.given.items() if name not in Shared.model_fields and name in cell
        }
        own.pop("profile", None)
        assert own == {name: cell[name] for name in own}, notebook.name


def test_a_profile_as_windows_saves_it(tmp_path):
    text = "\ufeffeps: 4/255\r\nstep_size: 0.5/255\r\ntargets: tcl, albef\r\nnotebooks:\r\n  04: {limit: 2}\r\n"
    (main,) = load_profile(profile(tmp_path, text), "main_tables")[1]
    assert (main.parameters.eps, main.parameters.step_size, main.parameters.limit) == (4 / 255, 0.5 / 255, 2)
    assert main.parameters.targets == ["tcl", "albef"]


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("eps: 8", "write 8/255"),
        ("limt: 8", "Did you mean 'limit'"),
        ("targets: [siglip]", "Did you mean 'siglip-b16'"),
        ("attacks: [sa_aet]", "Did you mean 'sa-aet'"),
        ("notebooks: {04_main_table: {}}", "Did you mean '04_main_tables'"),
        ("notebooks: {01_motivation: {triangles: [A]}}", "parameter of 01_motivation"),
        ("limit: 1\nlimit: 2", "line 2.*set twice"),
        ("notebooks:\n\t04: {}", "line 2: not valid YAML"),
        ("targets: [clip-vit-b32]", "add a target that is not the source"),
        ("- limit", "key: value"),
    ],
)
def test_bad_profiles_are_refused_before_a_kernel_starts(text, fix, tmp_path):
    with pytest.raises(AetlabError, match=f"(?s)mine.yaml.*{fix}"):
        aetlab.reproduce(profile(tmp_path, text), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_parameters_are_checked_again_in_the_notebook():
    for wrong, fix in [({"eps": 8}, "8/255"), ({"epsilon": 0.1}, "epsilon"), ({"sources": ["clip"]}, "Unknown model")]:
        with pytest.raises(AetlabError, match=fix):
            aetlab.Study("01_motivation", wrong)
    namespace = {"eps": "8/255", "pd": pd, "_": 1, "SUB_TRIANGLES": "ABC"}
    namespace["study"] = aetlab.Study("01_motivation", namespace)
    assert namespace["eps"] == 8 / 255


def test_running_all_again_keeps_the_readers_variables():
    variables = {"limit": 1}
    variables["study"] = aetlab.Study("09_audit", variables)
    variables |= {"source": "tiny-clip", "attack": "mine", "step": 2, "limit": 2}
    assert aetlab.Study("09_audit", variables).parameters.limit == 2
    assert variables["source"] == "tiny-clip"


def test_no_notebook_uses_a_parameters_name_for_something_else():
    for path in places.shipped("notebooks").glob("*.ipynb"):
        cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        cells = [cell for cell in cells if "parameters" not in cell.metadata.get("tags", ())]
        symbols = symtable.symtable("\n".join(cell.source for cell in cells), path.name, "exec").get_symbols()
        assert {each.get_name() for each in symbols if each.is_local()} & set(Shared.model_fields) == set(), path


def test_a_function_in_a_cell_joins_the_tables():
    def brighten(model, images, captions, *, eps):
        return images + eps, captions

    study = aetlab.Study(
        "04_main_tables", {"sources": "tiny-clip", "targets": "tiny-siglip", "limit": 2, "seeds": [0, 1]}
    )
    table = study.report.rates("mine", "Mine", study.sweep(["pgd", brighten]), ["margin_drop"], paper=["III"])
    assert table.data[["variant", "n", "images"]].to_numpy().tolist() == [["pgd", 24, 2], ["brighten", 24, 2]]
    assert "2 of 30 images of demo from tiny-clip, 2 seeds" in table.caption
    assert "ε = 8/255, 10 steps" in table.caption
    assert r"\begin{tabular}" in (places.report() / "tables/04_mine.tex").read_text()


def test_an_attack_with_fewer_images_is_paired_on_those_and_its_caption_says_so():
    tiny = {"sources": ["tiny-vit"], "targets": ["tiny-resnet"], "foreground_model": "tiny-dino", "limit": 3}
    ran = run_notebook("08", **tiny, attacks=["fgsm", "bim", "fapa"], attack_limits={"bim": 2, "fgsm": 9}, readings=[])
    assert "3 (bim: 2) of " in ran["means"].caption
    paired = pd.read_csv(places.report() / "tables/08_means_paired.csv").query("metric == 'loss_rise'")
    assert dict(zip(paired["variant"], paired["images"], strict=True)) == {"fgsm": 3, "bim": 2}


def test_a_caption_marks_the_target_that_only_its_own_attack_reached():
    study = aetlab.Study("04_main_tables", {"sources": "tiny-clip", "targets": "tiny-clip,tiny-siglip", "limit": 2})
    table = study.report.rates("both", "Both", study.sweep(["pgd"]), ["margin_drop"])
    assert "scored on tiny-clip (white box), tiny-siglip." in table.caption


def test_the_paper_profile_plans_before_anything_is_fetched(capsys, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(places.cache() / "hub"))
    with pytest.raises(AetlabError, match=r"(?s)Nothing was run.*flickr30k.*coco.*albef_flickr.pth.*resnet101_clip"):
        aetlab.reproduce("paper", only="04")
    printed = capsys.readouterr().out
    # Seven attacks from four sources on 6,000 images, the ablation's four further ones, the examples, the change.
    assert re.search(rf"04_main_tables +\d+ +{7 * 4 * 6000 + 4 * 2 * 1000 + 8 + 2} +0 +[\d,]+ +[\d.]+ days", printed)
    assert "images_mscoco_2014_5k_test.zip" in printed


def test_the_weightings_of_table_2_are_the_papers_and_share_one_image_attack():
    (heard,) = Plan(load_profile("smoke", "03")[1]).requests.values()
    weightings = [request for request in heard if request.variant.startswith("weights")]
    assert {r.variant for r in weightings} == set(published.black_box_means("II").filter(like="weights").index)
    assert len({repr({**request.job.recipe.settings, "text_weights": 0}) for request in weightings}) == 1


def test_clean_counts_catch_a_wrong_loader_or_set(demo, attack, monkeypatch):
    ranks = aetlab.evaluate(attack("pgd", limit=None, steps=1), "tiny-clip", baseline="original").queries
    right = [int((ranks.query("direction == @way")["rank_clean"] == 1).sum()) for way in ("tr", "ir")]
    theirs = {"images": 30, "captions": 150, "right_when_clean": {"tiny-clip": right}}
    monkeypatch.setitem(published.paper()["data"], "demo", theirs)
    assert count_problems(demo, "tiny-clip") == []
    right[1] += 9
    assert "clean IR queries" in count_problems(demo, "tiny-clip")[0]
    theirs["images"] = 1000
    assert "not the paper's 1000" in count_problems(demo, "tiny-clip")[0]


@pytest.mark.parametrize(
    ("new", "same"),
    [("54.9 n=31", True), ("55.3 n=31", True), ("56.8 n=31", False), ("54.8 n=32", False), ("-54.8 n=31", False)],
)
def test_the_tolerance(new, same):
    assert (forgiven(new, "54.8 n=31") == "54.8 n=31") == same


def small_notebook(folder, code):
    cells = [nbformat.v4.new_code_cell("limit = 1", metadata={"tags": ["parameters"]}), nbformat.v4.new_code_cell(code)]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), folder / "00_small.ipynb")
    return Notebook(folder / "00_small.ipynb", {"limit": 7}, Shared())


def test_validation_fails_on_a_wrong_number_and_on_an_unrun_notebook(tmp_path):
    code = "import sys\nprint('a progress bar', file=sys.stderr)\nprint(f'ASR {300 / limit:.2f}')"
    notebook = small_notebook(tmp_path, code)
    with closing(Kernel(tmp_path / "out", "mine")) as kernel:
        render(notebook, kernel)
    rendered = tmp_path / "out/00_small.ipynb"
    text = rendered.read_text()
    assert "ASR 42.86" in text
    assert '"stderr"' not in text
    assert str(tmp_path) not in text
    rendered.write_text(text.replace("42.86", "42.91"))
    assert comes_out_the_same([rendered], "mine")
    rendered.write_text(text.replace("42.86", "44.86"))
    assert not comes_out_the_same([rendered], "mine")
    assert not comes_out_the_same([shutil.copy(notebook.path, rendered)], "mine")


def test_a_kernel_takes_no_port_that_another_process_could_want(tmp_path):
    with closing(Kernel(tmp_path / "out", "mine", "json")) as kernel:
        render(small_notebook(tmp_path, "limit"), kernel)
        sockets = Path(kernel.ip).parent
        assert len(list(sockets.iterdir())) == len(kernel.ports) == 5
    assert not sockets.exists()


def test_a_kernel_starts_where_the_path_of_a_socket_would_be_too_long(tmp_path, monkeypatch):
    (deep := tmp_path / ("scratch" * 20)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(deep))
    with closing(Kernel(tmp_path / "out", "mine", "json")) as kernel:
        render(small_notebook(tmp_path, "print(6 * limit, 'pairs')"), kernel)
    assert "42 pairs" in (tmp_path / "out/00_small.ipynb").read_text()


def test_a_failed_notebook_names_its_cell_and_leaves_the_last_render(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/00_small.html").write_text("last good")
    with closing(kernels(tmp_path / "out", "mine", 3)) as started:
        kernel, before = next(started), psutil.Process().children()
        with pytest.raises(AetlabError, match=r"00_small failed in cell 3 \(limit / 0\): ZeroDivisionError"):
            render(small_notebook(tmp_path, "limit / 0"), kernel)
    assert sum(not process.is_running() for process in before) == 2  # This kernel, and the one that stood ready.
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["last good"]
