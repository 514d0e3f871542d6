import csv

import pandas as pd

from aetlab.report.examples import Swaps
from aetlab.report.tables import Table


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
    assert "a <del>tabby</del> <mark>&lt;i&gt;</mark> cat with" in Swaps(run)._repr_html_()
    assert Swaps(run)._repr_html_().count("<mark>") == 1
