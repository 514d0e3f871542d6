import re

import nbformat
import pandas as pd
import pytest

import aetlab
from aetlab import AetlabError
from aetlab.lab.pages import notebook_page, write_index
from aetlab.lab.profiles import load_profile
from aetlab.lab.project import init
from aetlab.report import claims, published
from aetlab.report.tables import cell
from aetlab.support import places
from conftest import run_notebook


def test_the_overview_lists_every_claim_and_repeats_what_was_run_in_the_lab():
    assert "All 33 claims were not run" in run_notebook("00")["sentences"][0]
    small = {"sources": "tiny-clip", "targets": "tiny-siglip", "masked_lm": "tiny-bert", "limit": 3, "steps": 1}
    study = aetlab.Study("04_main_tables", {**small, "verdicts": True})
    queries = study.sweep(["sga", "sa-aet"]).assign(rank_clean=1)
    wins = queries["variant"] == "sa-aet"
    theirs = study.report.verdicts(queries.assign(rank_both=1 + wins, margin_both=-1.0 * wins)).data.iloc[0]
    swaps = study.sweep({"all": {"substitutes": "released"}, "aligned substitutes": {}})
    (gap,) = study.report.gaps("ablation_paired", "", swaps, "all", ["margin_drop"]).data.itertuples()

    overview = run_notebook("00")
    table = pd.read_csv(places.report() / "tables/00_claims_sa-aet.csv", dtype=str).set_index("claim")
    assert list(table.index) == [claims.title(claim) for claim in published.paper()["claims"]]
    assert list(table.loc[theirs["claim"], ["published", "ours", "verdict"]]) == list(
        theirs[["paper", "ours", "verdict"]]
    )
    assert overview["sentences"][0] == "Of 33 claims, 1 holds and 32 were not run."
    assert "holds on stand-ins. We measure a difference of +100.0" in overview["sentences"][1]
    assert cell(gap, signed=True) in overview["partings"]("retrieval").shown["effect"].iloc[0]
    assert overview["claims_table"]("classification").shown["published"].iloc[0] == "+1.18"


def test_each_claims_links_land_on_its_evidence(demo_report):
    links = re.findall(r'href="(\w+\.html)#((?:table|figure)-[\w-]+)"', (demo_report / "index.html").read_text())
    expected = [
        (f"{claim['notebook']}.html", f"{kind}-{claim['evidence'][kind]}")
        for task in published.PAPERS
        for claim in published.paper(task)["claims"]
        for kind in ("table", "figure")
    ]
    assert len(expected) == 2 * 33
    assert links == expected
    for page, anchor in links:
        assert (demo_report / page).read_text().count(f'id="{anchor}"') == 1, (page, anchor)


def test_a_page_shows_the_parameters_that_ran_and_joins_the_next(tmp_path):
    def code(source, tag):
        return nbformat.v4.new_code_cell(source, metadata={"tags": [tag]})

    cells = [code("limit = 3\neps = 0.25", "parameters"), code("limit = 150", "injected-parameters")]
    for name in ("01_a", "02_b"):
        texts = [nbformat.v4.new_markdown_cell(text) for text in (f"# Title {name}", "## A part")]
        nbformat.write(notebook := nbformat.v4.new_notebook(cells=[*texts, *cells]), tmp_path / f"{name}.ipynb")
        (tmp_path / f"{name}.html").write_text(notebook_page(notebook, name, tmp_path))
        write_index(tmp_path, "mine")
    page = (tmp_path / "01_a.html").read_text()
    assert re.findall(r'class="m[if]">(.*?)<', page) == ["0.25", "150"]
    assert page.count('<a href="02_b.html" rel="next">Next: Title 02_b</a>') == 2
    assert '<a href="#A-part">A part</a>' in page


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
    assert 'See <a href="04_main_tables.html">this</a>, not <a data-href="09_audit.html">that</a>:' in page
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
    assert (folder / "docs/notebooks.md").exists()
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
