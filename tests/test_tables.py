import csv
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import aetlab
from aetlab.report import captions, examples
from aetlab.report.tables import Table
from aetlab.support import places
from conftest import SMALL


def test_users_text_stays_text(tmp_path):
    shown = pd.DataFrame(
        {"my_col": ["=1+1", "-2.5 [-3.0, +1.0] n=4", "-2+cmd|x"]}, ["<script>", "@a", r"50% \input{x}"]
    )
    table = Table(shown, "a <b> & $5")
    assert "<script>" not in table._repr_html_()
    assert "<b>" not in table._repr_html_()
    table.save(tmp_path, "t")
    rows = list(csv.reader((tmp_path / "t.csv").read_text().splitlines()))
    assert [row[1] for row in rows[1:]] == ["'=1+1", "-2.5 [-3.0, +1.0] n=4", "'-2+cmd|x"]
    assert rows[2][0] == "'@a"
    latex = (tmp_path / "t.tex").read_text()
    for escaped in (r"50\% \textbackslash{}input\{x\}", r"my\_col", r"\& \$5"):
        assert escaped in latex


def test_the_changed_word_is_marked(attack):
    run = attack(
        lambda model, x, captions: (x, [[c.replace("tabby", "<i>") for c in group] for group in captions]), limit=1
    )
    page = examples.pairs("one", run, aetlab.evaluate(run, "tiny-clip").queries, 1)._repr_html_()
    assert "a <del>tabby</del> <mark>&lt;i&gt;</mark> cat with" in page
    assert page.count("<mark>") == 1


def study(**more):
    return aetlab.Study("04_main_tables", {**SMALL, "targets": "tiny-clip,tiny-siglip,tiny-albef", **more})


def test_the_main_table_is_in_the_papers_form():
    ours = study()
    queries = ours.sweep(["pgd", "sga"]).assign(rank_clean=1)
    queries["rank_both"] = np.where((queries["variant"] == "sga") | (queries["image"] == 0), 2, 1)
    ours.report.main_table("main", queries)
    latex = (places.report() / "tables/04_main.tex").read_text()
    assert r"\label{tab:04-main}" in latex
    assert r"tiny-clip & pgd & 50.0$^*$ & 50.0$^*$ & 50.0 & 50.0 & 50.0 & 50.0 \\" in latex
    assert latex.count(r"\textbf{100.0}") == 6
    assert r" & $n$ & 2 & 10 & 2 & 10 & 2 & 10 \\" in latex


def test_a_published_mean_stands_beside_our_mean_over_sources_alone():
    ours = study(sources=["tiny-clip", "tiny-siglip"])
    shown = ours.report.rates("t", "T", ours.sweep(["pgd"]), ["margin_drop"], paper=["III"]).shown
    assert [source for (source, _), value in shown["published (III)"].items() if value] == ["mean of the sources"]


def test_what_a_variant_varies_is_no_departure_of_the_whole_table():
    queries = study(substitutes="released").sweep({"a": {}, "b": {"substitutes": "aligned"}})
    assert "word swap instead" not in captions.likeness(queries)
    assert "1 steps instead of 10" in captions.likeness(queries)
    assert "the aligned word swap" in captions.likeness(study().sweep(["sga"]))


def test_an_empty_table_says_why():
    ours = study()
    table = ours.report.gaps("g", "G", ours.sweep(["pgd"]), "pgd", ["margin_drop"])
    assert "This table is empty. Only pgd ran." in table._repr_html_()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_every_table_compiles_and_fits_an_a4_page(tmp_path, demo_report):
    odd = ["猫 😀 é ą ð « \\x ^ ~ [a] *", "a_very_long_name/with:no-spaces" * 5, "word " * 600, "[first]", "a\n\nb"]
    Table(pd.DataFrame({"λ ≤ ᵀ": odd * 20, "#": "-1.0 [-2.0, +3.0] n=4"}, odd * 20), "100% <odd>").save(tmp_path, "odd")
    Table(pd.DataFrame(), "Empty").save(tmp_path, "empty")
    files = [*tmp_path.glob("*.tex"), *places.shipped("outputs").glob("bench/tables/*.tex")]
    files += demo_report.glob("tables/*.tex")
    body = "\n\\clearpage\n".join(file.read_text() for file in files)
    opening = r"\documentclass[a4paper]{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{opening}\n{body}\n\\end{{document}}")
    command = ["pdflatex", "-no-shell-escape", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace", check=False)
    assert len(files) > 100
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Float too large" not in done.stdout
    assert [float(each) for each in re.findall(r"Overfull .hbox \(([\d.]+)pt", done.stdout) if float(each) > 8] == []


def test_an_interval_goes_under_its_value_unless_a_sentence_goes_on():
    alone, prose = "+1.0 [+0.5, +1.5] n=60", "It differs by +1.0 [+0.5, +1.5] n=60, and that is all."
    page = Table(pd.DataFrame({"a": [alone, f"{alone} (published: 2.00)", prose]}), "Gaps")._repr_html_()
    assert page.count("[+0.5, +1.5] n=60</small>") == 2
    assert f"<td>{prose}</td>" in page
