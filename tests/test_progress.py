import itertools
import sys

import aetlab
from aetlab.store.keys import key
from aetlab.support import progress
from conftest import SMALL


def test_a_sweep_has_one_bar_that_moves_within_a_batch_and_through_scoring(monkeypatch):
    seen, move = [], progress._move
    monkeypatch.setattr(
        progress, "_move", lambda meter, *now: move(meter, *now) or seen.append((meter, meter.n, now[1]))
    )
    aetlab.Study("04_main_tables", {**SMALL, "steps": 4}).sweep(["pgd", "sga"])
    assert len({id(meter) for meter, _, _ in seen}) == 1
    assert all(a[1] <= b[1] for a, b in itertools.pairwise(seen))
    assert len({share for _, share, text in seen if text == "sga on tiny-clip, 0 of 2 images"}) > 4
    assert any(text.startswith("tiny-siglip: ") for _, _, text in seen)
    assert 0.9 < seen[-1][1] <= 1


def test_in_a_browser_the_bar_is_plain_html_and_leaves_nothing(monkeypatch):
    shown = []
    monkeypatch.setitem(sys.modules, "ipykernel", sys)
    monkeypatch.delenv(progress.TEXT_ONLY, raising=False)
    monkeypatch.setattr("IPython.display.display", lambda bundle, **_: shown.append(bundle))
    before = key(progress.progress)
    with progress._meter(delay=0) as meter:
        progress._move(meter, 0.5, "<b>")
        meter.refresh()
    assert {kind for bundle in shown for kind in bundle} == {"text/html"}
    assert any('value="50"' in each["text/html"] and "&lt;b&gt;" in each["text/html"] for each in shown)
    assert shown[-1] == {"text/html": ""}
    assert key(progress.progress) == before  # Or a bar in JupyterLab would make every sweep start afresh.
