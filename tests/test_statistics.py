import numpy as np
import pandas as pd
import pytest
from scipy import stats

from aetlab.report import published
from aetlab.stats import intervals
from aetlab.stats.metrics import differences, summarise


@pytest.mark.parametrize(("hits", "n"), [(0, 8), (8, 8), (3, 10), (81, 263), (1, 1)])
def test_one_query_per_image_gives_wilsons_interval(hits, n):
    ours, theirs = (
        intervals.rate(np.arange(n) < hits, np.arange(n)),
        stats.binomtest(hits, n).proportion_ci(method="wilson"),
    )
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs))


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_copies_of_a_query_add_no_confidence(hits):
    once = intervals.rate(np.arange(20) < hits, np.arange(20))
    assert intervals.rate(np.repeat(np.arange(20) < hits, 5), np.repeat(np.arange(20), 5))[:3] == pytest.approx(
        once[:3]
    )


def test_the_mean_has_students_interval():
    values = np.random.default_rng(0).normal(size=9)
    assert intervals.mean(values, range(9))[1:3] == pytest.approx(
        tuple(stats.ttest_1samp(values, 0).confidence_interval())
    )


@pytest.mark.parametrize(("a", "b", "images"), [(1, 1, 12), (0.5, 0.1, 30), (6, 4, 50)])
def test_coverage_when_an_images_queries_go_together(a, b, images):
    random, ids, rates, gaps = np.random.default_rng(0), np.repeat(np.arange(images), 5), [], []
    for _ in range(600):
        odds = random.beta(a, b, images)[ids]
        hits, weaker = random.random(len(ids)) < odds, random.random(len(ids)) < 0.8 * odds
        rate, gap = intervals.rate(hits, ids), intervals.rate_difference(1.0 * hits - weaker, ids)
        rates.append(rate.low <= a / (a + b) <= rate.high)
        gaps.append(gap.low <= 0.2 * a / (a + b) <= gap.high)
    assert 0.93 <= np.mean(rates) < 0.995
    assert np.mean(gaps) >= 0.93


def test_no_difference_is_not_certainty():
    gap = intervals.rate_difference(np.zeros(10), np.arange(10))
    assert gap.low < -0.2 < 0.2 < gap.high


def queries(variant, fooled, clean=1, direction="tr"):
    rows = {"image": range(len(fooled)), "rank_clean": clean, "rank_both": np.where(fooled, 7, 1)}
    labels = {"source": "s", "attack": variant, "variant": variant, "target": "t", "direction": direction}
    return pd.DataFrame(
        {**rows, **labels, "seed": 0, "caption": -1, "margin_clean": 0.1, "margin_both": 0.1 - 0.2 * np.array(fooled)}
    )


def test_asr_counts_only_queries_that_were_right():
    rates = summarise(
        queries("a", [1, 1, 0, 1], clean=[1, 1, 1, 3]), ["tr_asr@1", "tr_asr@5", "tr_asr@10", "tr_clean@1"]
    )
    assert rates["n"].tolist() == [3, 4, 4, 4]
    assert rates["value"].tolist() == pytest.approx([200 / 3, 75, 0, 75])


def test_directions_count_equally():
    both = pd.concat([queries("a", [1]), queries("a", [0, 0, 0, 1], direction="ir")])
    assert summarise(both, ["asr@1"])["value"].item() == pytest.approx(62.5)


def test_pairing_resolves_what_separate_intervals_cannot():
    better, worse = queries("a", np.arange(200) < 110), queries("b", np.arange(200) < 100)
    assert summarise(better, ["asr@1"])["low"].item() < summarise(worse, ["asr@1"])["value"].item()
    (gap,) = differences(better, worse, ["asr@1"]).itertuples()
    assert (gap.value, gap.first, gap.second) == pytest.approx((5, 55, 50))
    assert gap.low > 0


def test_intervals_stay_within_what_a_score_can_be():
    shared = {"source": "a", "target": "b", "direction": "all", "caption": 0, "seed": 0, "image": [0, 1, 2]}
    first, second = pd.DataFrame({**shared, "iou": [1, 0, 1]}), pd.DataFrame({**shared, "iou": [0, 1, 0]})
    assert summarise(first, ["iou"], by=())[["low", "high"]].values.tolist() == [[0, 100]]
    assert differences(first, second, ["iou"])[["low", "high"]].values.tolist() == [[-100, 100]]


def test_published_tables_agree_with_the_papers_prose():
    cells = published.cells().set_index(["table", "source", "variant", "target", "direction"])["published"]
    assert cells["III", "albef", "sa-aet", "clip-rn101", "tr"] - cells[
        "III", "albef", "dra", "clip-rn101", "tr"
    ] == pytest.approx(7.67)
    assert cells["IV", "clip-vit-b16", "sa-aet", "tcl", "ir"] - cells[
        "IV", "clip-vit-b16", "dra", "tcl", "ir"
    ] == pytest.approx(4.1)
    assert len(cells["III"]) == len(cells["IV"]) == 4 * 7 * 8
    assert published.as_printed("IV").caption.count("†") == 3
    orders = [published.as_printed(table).shown.index.get_level_values("variant") for table in ("III", "IV")]
    assert orders[1].str.rstrip(" †").tolist() == orders[0].tolist()


def test_a_published_cell_stands_only_beside_the_same_cell():
    ours = pd.DataFrame(
        {
            "data": ["coco", "demo"],
            "source": "albef-coco",
            "variant": "sga",
            "target": "clip-rn101",
            "metric": "ir_asr@1",
        }
    )
    assert published.beside(ours)["published"].fillna(0).tolist() == [70.78, 0]


def test_caption_scores_get_no_impossible_or_collapsed_interval():
    rows = queries("a", [0, 0, 0]).assign(bleu4=[1e-5, 2e-5, 3e-5], cider=[0, 0, 3.0])
    bleu, cider = summarise(rows, ["bleu4", "cider"]).itertuples()
    assert np.isnan(bleu.low)
    assert (cider.low, cider.value) == (0, 100)
