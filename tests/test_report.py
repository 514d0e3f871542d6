import re

import nbformat
import pytest

import aetlab
from aetlab import AetlabError
from aetlab.lab.pages import notebook_page, write_index
from aetlab.lab.profiles import load_profile
from aetlab.lab.project import init
from aetlab.report import claims, published
from aetlab.report.overview import NOT_RUN, Overview
from aetlab.report.tables import cell
from aetlab.support import places


def test_the_overview_lists_every_claim_and_repeats_its_notebooks_verdicts(monkeypatch):
    monkeypatch.setenv("AETLAB_RENDERS", str(places.report()))
    small = {"sources": "tiny-clip", "targets": "tiny-siglip", "masked_lm": "tiny-bert", "limit": 3, "steps": 1}
    study = aetlab.Study("04_main_tables", {**small, "verdicts": True})
    theirs = study.report.verdicts(study.sweep(["sga", "sa-aet"])).shown.iloc[0]
    swaps = study.sweep({"all": {"substitutes": "released"}, "aligned substitutes": {}})
    (gap,) = study.report.gaps("ablation_paired", "", swaps, "all", ["margin_drop"]).data.itertuples()

    table = Overview("demo").claims("retrieval")
    assert list(table.shown.index) == [claims.title(claim) for claim in published.paper()["claims"]]
    assert list(table.shown.loc[theirs.name, ["published", "ours", "verdict"]]) == list(
        theirs[["paper", "ours", "verdict"]]
    )
    assert (table.shown["verdict"] != NOT_RUN).sum() == 1
    assert '<a href="04_main_tables.ipynb">' in table._repr_html_()
    assert cell(gap, signed=True) in Overview("demo").partings("retrieval").shown["effect"].iloc[0]
    assert Overview("demo").claims("classification").shown["published"].iloc[0] == "+1.18"


def test_pages_need_no_network_and_link_to_pages_that_exist(tmp_path):
    (tmp_path / "04_main_tables.html").touch()
    links = "See [this](04_main_tables.ipynb), not [that](09_audit.ipynb):"
    text = f"# A <question>\n\n{links} $\\epsilon < 1$\n\n$$\\max_x J$$"
    said = nbformat.v4.new_output("stream", text="<b>$5 and $6</b>")
    cells = [nbformat.v4.new_markdown_cell(text), nbformat.v4.new_code_cell("x", outputs=[said])]
    nbformat.write(notebook := nbformat.v4.new_notebook(cells=cells), tmp_path / "01_a.ipynb")
    (tmp_path / "01_a.html").write_text(page := notebook_page(notebook, "01_a", tmp_path))
    write_index(tmp_path, "mine")
    index = (tmp_path / "index.html").read_text()
    assert page.count("<math") == 2
    assert "&lt;b&gt;$5 and $6" in page
    assert 'See <a href="04_main_tables.html">this</a>, not that:' in page
    assert '<a href="01_a.html">01_a: A &lt;question&gt;</a>' in index
    assert not re.search(r'<script|<link|(src|href)="(https?:)?//|url\(', page + index)


def test_every_formula_of_the_notebooks_becomes_mathml(tmp_path):
    paths = places.shipped("notebooks").glob("*.ipynb")
    pages = [notebook_page(nbformat.read(path, 4), "", tmp_path) for path in paths]
    formulas = re.findall(r"<math.*?</math>", "".join(pages), re.DOTALL)
    assert len(formulas) > 30
    assert [formula for formula in formulas if "\\" in formula] == []


def test_reproduce_runs_the_copies_that_init_made_and_init_keeps_edits(tmp_path, monkeypatch):
    folder = init(tmp_path / "mine")
    assert init(folder) == folder
    (folder / "params/demo.yaml").write_text("limit: 11\n")
    monkeypatch.chdir(folder)
    (notebook,) = load_profile("demo", "04")[1]
    assert (notebook.path.parent, notebook.parameters.limit) == (folder / "notebooks", 11)
    with pytest.raises(AetlabError, match=r"(?s)Nothing was copied.*demo.yaml exists"):
        init(folder)
    assert (folder / "params/demo.yaml").read_text() == "limit: 11\n"


def test_in_the_lab_relative_paths_start_at_the_project(photos, monkeypatch):
    monkeypatch.delenv("AETLAB_OUT")
    monkeypatch.chdir(init(photos.parent) / "notebooks")
    assert len(aetlab.load_data("photos")) == 3
    assert places.renders("demo") == photos.parent / "outputs/demo"
