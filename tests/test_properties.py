"""What must hold for any input, tried on seeded random ones."""

import csv
import gc
import io
import sys
import uuid
from dataclasses import replace
from types import FunctionType

import open_clip
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import aetlab
from aetlab.attacks.choosing import configured
from aetlab.attacks.recipes import ATTACKS
from aetlab.models.clip_tokens import pooled_tokens
from aetlab.runs.job import Job
from aetlab.runs.prepared import Prepared
from aetlab.store.entries import Store
from conftest import CAPTIONS

QUICK = {"masked_lm": "tiny-bert", "foreground_model": "tiny-dino", "steps": 2}
OTHER_WORDS = {"substitutes": "released", "triangle": "B", "projection": "paper", "phases": "random"}
OTHER_WORDS |= {"masked_lm": "tiny-dino", "foreground_model": "tiny-vit", "precision": "bfloat16", "through": "blur:1"}
OTHER_WORDS |= {"loss": max, "views": max, "sampler": max}


def source_for(name):
    return "tiny-clip" if ATTACKS[name].task == "retrieval" else "tiny-vit"


def keys(name, **changes):
    recipe = configured(name, {**QUICK, "precision": "float32", **changes}, optional=QUICK)
    return [stage.identity for stage in Prepared(Job("demo", source_for(name), recipe), Store()).stages]


@given(order=st.permutations(range(5)))
@example(order=[4, 0, 3, 1, 2])
@settings(max_examples=5)
def test_scores_do_not_depend_on_the_order_of_pairs(order, attack):
    run = attack("sga", limit=5, steps=1)
    pairs = [run.pairs[index] for index in order[:3]]
    found, expected = (
        aetlab.evaluate(replace(run, pairs=each), "tiny-clip").queries.sort_values(
            ["image", "caption"], ignore_index=True
        )
        for each in (pairs, sorted(pairs, key=lambda pair: pair.index))
    )
    pd.testing.assert_frame_equal(found, expected)


def another(name, value):
    if name in OTHER_WORDS:
        return OTHER_WORDS[name]
    if value == 0 and isinstance(value, float):
        return 1.0
    if isinstance(value, tuple):
        return value[::-1]
    if isinstance(value, int):
        return not value if isinstance(value, bool) else value + 1
    return 0.01 if value is None else value / 2


@pytest.mark.parametrize("name", ATTACKS)
def test_every_setting_reaches_a_key(name):
    before = keys(name)
    assert keys(name) == before
    for setting, value in ATTACKS[name].settings.items():
        unused = setting == "corpus_share" and ATTACKS[name].settings["projection"] == "none"
        unused = unused or (name, setting) == ("bert-attack", "eps")
        assert (keys(name, **{setting: another(setting, value)}) == before) == unused, setting


@pytest.mark.parametrize("name", ["co-attack", "sa-aet", "swift", "tap", "fapa"])
def test_all_the_code_that_an_attack_runs_reaches_a_key(name, attack):
    ran, places = set(), ("/attacks/", "/runs/stage.py", "/models/model.py", "/models/pixels.py", "/models/memory.py")
    source = aetlab.load_model(source_for(name))
    sys.setprofile(lambda frame, *_: ran.add(frame.f_code))
    try:
        attack(name, source.name, limit=1, steps=2)
    finally:
        sys.setprofile(None)
    before = keys(name)
    ours = {code for code in ran if any(f"aetlab{place}" in code.co_filename for place in places)}
    # These choose settings, which are in the key as values.
    ours = {code for code in ours if not code.co_filename.endswith(("recipes.py", "choosing.py", "settings.py"))}
    ours = {code for code in ours if not code.co_qualname.startswith("Normalise")}  # A loader's, known by its source.
    ours = {code for code in ours if "<" not in code.co_qualname}
    ours = {code for code in ours if code.co_name not in ("__fingerprint__", "__annotate__")}
    functions = [each for each in gc.get_objects() if type(each) is FunctionType and each.__code__ in ours]
    assert len(functions) > 15
    for function in functions:
        code = function.__code__
        function.__code__ = code.replace(co_consts=(*code.co_consts, "edited"))
        try:
            assert keys(name) != before, code.co_qualname
        finally:
            function.__code__ = code


EDITS = st.fixed_dictionaries(
    {},
    optional={
        "eps": st.sampled_from(["2/255", "4/255"]),
        "seed": st.integers(0, 1),
        "offset": st.integers(0, 1),
        "triangle": st.sampled_from(["none", "B"]),
        "text_weights": st.sampled_from(["1,0,0", "0,0,1"]),
        "substitutes": st.sampled_from(["aligned", "released"]),
        "projection": st.sampled_from(["none", "mean"]),
        "noise": st.sampled_from([0, 0.1]),
    },
)


@given(edits=EDITS)
@settings(max_examples=8)
def test_a_warm_store_gives_what_an_empty_one_gives(edits, attack, tmp_path, monkeypatch):
    def result(store):
        monkeypatch.setenv("AETLAB_CACHE", str(tmp_path / store))
        run = attack("sa-aet", limit=1, steps=2, **edits)
        return (
            run.pairs[0].photo.digest,
            run.pairs[0].captions,
            aetlab.evaluate(run, "tiny-clip").queries["rank_both"].tolist(),
        )

    assert result("warm") == result(uuid.uuid4().hex)


@given(
    delimiter=st.sampled_from(",;\t|"),
    header=st.sampled_from([("image", "caption"), ("Filename", "TEXT"), (" Image name ", "Comment")]),
    swapped=st.booleans(),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    above=st.sampled_from(["", "\ufeff", "My photos\n\n"]),
    blank_rows=st.lists(st.integers(1, 7), max_size=3),
)
@settings(max_examples=60)
def test_an_ordinary_table_reads_as_its_clean_twin(
    delimiter, header, swapped, quoting, ending, above, blank_rows, photos
):
    rows = [header, *((f"images/{name}", caption) for name, captions in CAPTIONS.items() for caption in captions)]
    for place in blank_rows:
        rows.insert(place, ("", ""))
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting, lineterminator=ending)
    writer.writerows(row[::-1] if swapped else row for row in rows)
    (photos / "table.csv").write_bytes((above + text.getvalue()).encode())
    assert aetlab.load_data(photos / "table.csv").digest == aetlab.load_data(photos / "test.json").digest


@pytest.fixture(scope="module", params=["lower", "canonicalize", "whitespace"])
def clip_tokenizer(request):
    return open_clip.SimpleTokenizer(clean=request.param)


@settings(max_examples=200)
@given(caption=st.text(st.characters(max_codepoint=127), max_size=200) | st.text("a [UNK]'s_.9<", max_size=200))
@example(caption="voilÃ le café &amp;amp;amp; <b>")
@example(caption="a\x1cdog <end_of_text> runs")
@example(caption="a dog " * 60)
def test_tokens_found_word_by_word_are_open_clips(clip_tokenizer, caption):
    (row,) = clip_tokenizer([caption])
    assert pooled_tokens(clip_tokenizer, caption) == row[: row.argmax() + 1].tolist()
