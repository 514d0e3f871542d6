from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, ndtri

from aetlab.report import claims
from aetlab.stats import intervals, verdicts
from aetlab.stats.verdicts import HOLDS, NEGLIGIBLE, OPEN, REVERSED, SMALLER

# A model of an image's 18 black-box queries, with about the pilot's harm, success and paired spread (cosine × 100).
QUERIES, HARM, CLEAN, PER_IMAGE, PER_QUERY, CHAOS = 18, 4.0, 3.3, 1.5, 2.0, 0.45
SPREAD = np.sqrt(PER_IMAGE**2 + PER_QUERY**2 + CHAOS**2 + 1)
RATE = ndtr((HARM - CLEAN) / SPREAD)


def margins(random, images, leads):
    """Attacked margins of the claimed attack, and of a rival that it leads by each number of points."""
    shared = CLEAN + random.normal(0, PER_IMAGE, (images, 1)) + random.normal(0, PER_QUERY, (images, QUERIES))
    harms = [CLEAN + SPREAD * ndtri(RATE - lead / 100) for lead in (0, *leads)]
    return [shared - harm + random.normal(0, CHAOS, (images, 1)) + random.normal(0, 1, shared.shape) for harm in harms]


def simulated(images, leads, published, studies):
    """The share of studies with each verdict."""
    random, ids, found = np.random.default_rng(0), np.repeat(np.arange(images), QUERIES), Counter()

    def gaps(method, first, rivals, scale):
        rows = [(*method((first - each).ravel(), ids)[:3], first.mean(), each.mean()) for each in rivals]
        return pd.DataFrame(scale * np.array(rows), columns=["value", "low", "high", "first", "second"])

    for _ in range(studies):
        ours, *rivals = margins(random, images, leads)
        harms = gaps(intervals.mean, CLEAN - ours, [CLEAN - each for each in rivals], 1)
        rates = gaps(intervals.rate_difference, 1.0 * (ours < 0), [each < 0 for each in rivals], 100)
        found[verdicts.decide(harms, rates.assign(published=published), verdicts.equivalent(harms, rates)).kind] += 1
    return Counter({kind: count / studies for kind, count in found.items()})


WORST_CASES = [  # Each verdict, where it is just false.
    (HOLDS, [0], np.nan),
    (HOLDS, [0, 10, 10], np.nan),
    (REVERSED, [0], np.nan),
    (REVERSED, [0] * 5, np.nan),
    (NEGLIGIBLE, [2], np.nan),
    (NEGLIGIBLE, [-2], np.nan),
    (NEGLIGIBLE, [2] * 5, np.nan),
    (SMALLER, [3], 3),
    (SMALLER, [1] * 5, 1),
]


@pytest.mark.parametrize(("wrong", "leads", "published"), WORST_CASES)
def test_a_verdict_is_seldom_wrong(wrong, leads, published):
    assert simulated(150, leads, published, studies=60)[wrong] < 0.1


@pytest.mark.parametrize(
    ("right", "images", "leads", "published"),
    [
        (HOLDS, 150, [3], 6),
        (REVERSED, 150, [9, -3], 6),
        (NEGLIGIBLE, 400, [0], 6),
        (SMALLER, 24, [0], 15),
        (OPEN, 8, [0], 1),
    ],
)
def test_each_verdict_is_reached_when_it_is_true(right, images, leads, published):
    assert simulated(images, leads, published, studies=20)[right] > 0.7


def rows(variant, harm, source="s"):
    harm = np.asarray(harm, float)
    labels = {"source": source, "variant": variant, "target": "t", "direction": "tr", "seed": 0, "caption": -1}
    ranks = {"rank_clean": 1, "rank_both": np.where(harm > 0.5, 2, 1), "margin_clean": 0.5, "margin_both": 0.5 - harm}
    return pd.DataFrame({"image": range(len(harm)), **labels, **ranks})


HARMS = np.linspace(0, 1, 100)
NOISE = 0.002 * (-1) ** np.arange(100)
A_BEATS_B = {"better": ["a"], "than": ["b"]}


def test_the_continuous_measure_decides_where_no_rank_moves():
    queries = pd.concat([rows("a", HARMS + 0.002 + NOISE), rows("b", HARMS)])
    row = claims.judge(A_BEATS_B | {"published": 9}, queries, "margin_drop")
    assert (row["verdict"], row["size"], row["value"], row["paper"]) == (HOLDS, NEGLIGIBLE, 0, "+9.00")
    assert (row["deciding value"], row["negligible within"]) == pytest.approx((0.2, 2 * 50.1 / 50))
    assert claims.judge({"better": ["b"], "than": ["*"]}, queries, "margin_drop")["verdict"] == REVERSED
    assert claims.judge({"better": ["a"], "than": ["c"]}, queries, "margin_drop") is None


@pytest.mark.parametrize(("published", "size"), [(3, "larger than published"), (21, "as published"), (40, SMALLER)])
def test_the_papers_measure_gives_the_size(published, size):
    queries = pd.concat([rows("a", HARMS + 0.2 + NOISE), rows("b", HARMS)])
    row = claims.judge(A_BEATS_B | {"published": published}, queries, "margin_drop")
    assert (row["verdict"], row["size"]) == (HOLDS, size)


@pytest.mark.parametrize(("harm", "verdict", "note"), [(0.3, NEGLIGIBLE, "detects"), (0, OPEN, "may be blind")])
def test_no_effect_counts_only_if_the_control_shows_one(harm, verdict, note):
    queries = pd.concat([rows("a", HARMS + NOISE), rows("b", HARMS), rows(claims.CONTROL, HARMS + harm - NOISE)])
    row = claims.judge(A_BEATS_B | {"control": {"better": [claims.CONTROL], "than": ["b"]}}, queries, "margin_drop")
    assert row["verdict"] == verdict
    assert note in row["note"]


def test_some_of_a_claims_rivals_can_reverse_it_and_cannot_prove_it():
    queries = pd.concat([rows("a", HARMS + 0.2 + NOISE), rows("b", HARMS)])
    row = claims.judge({"better": ["a"], "than": ["b", "c", "d"]}, queries, "margin_drop")
    assert (row["verdict"], row["note"]) == (OPEN, "It also needs c, d, which this run does not have.")
    assert claims.judge({"better": ["b"], "than": ["a", "c"]}, queries, "margin_drop")["verdict"] == REVERSED
    white_box = rows("a", HARMS + 1, source="t")
    assert claims.judge({"variants": ["a"], "floor": 90}, white_box, "margin_drop")["verdict"] == HOLDS
    assert claims.judge({"variants": ["a", "b"], "floor": 90}, white_box, "margin_drop")["verdict"] == OPEN


def test_a_shortfall_against_one_rival_names_the_rivals_that_are_not_beaten():
    queries = pd.concat([rows("fapa", HARMS + 0.1 + NOISE), rows("fgsm", HARMS), rows("tap", HARMS[::-1] + 0.1)])
    claim = {"better": ["fapa"], "than": ["fgsm", "tap"], "table": "1, 3, 4 on ViTs"}
    row = claims.judge(claim, queries, "margin_drop")
    assert (row["verdict"], row["comparison"]) == (SMALLER, "fapa − fgsm (furthest below the paper, of 2)")
    assert row["note"].endswith("No lead is established in fapa − tap.")


def test_a_mean_over_sources_shows_each():
    parts = [rows("a", HARMS + lead + NOISE, source) for source, lead in (("x", 0), ("y", 0.1))]
    row = claims.judge(A_BEATS_B, pd.concat([*parts, rows("b", HARMS, "x"), rows("b", HARMS, "y")]), "margin_drop")
    assert row["decided by"].startswith("margin drop +5.00")
    assert [each[:21] for each in row["by source"].split("; ")] == ["x: margin drop +0.00 ", "y: margin drop +10.00"]


def test_a_ratio_that_grows_by_its_denominator_says_so():
    first = rows("a", HARMS).assign(alpha=0.4 + NOISE, top=2 + NOISE, bottom=5 + NOISE)
    second = rows("b", HARMS).assign(alpha=0.2, top=2, bottom=10)
    claim = A_BEATS_B | {"metric": "alpha", "parts": {"numerator": "top", "denominator": "bottom"}}
    row = claims.judge(claim, pd.concat([first, second]), "alpha")
    assert row["verdict"] == HOLDS
    assert row["note"].startswith("The lead comes from a weaker white box: ")


def test_the_images_needed_are_the_textbook_sample_size():
    assert verdicts.images_to_find(2, error=1, images=100) == 197  # A standard deviation of 10.


def test_a_small_study_tells_how_many_images_find_the_difference_four_times_in_five():
    pilot, random = np.repeat([1, -1, 0], [2, 1, 21]), np.random.default_rng(0)
    count = verdicts.images_to_find(100 * pilot.mean(), 100 * intervals.standard_error(pilot, range(24)), 24, True)
    found = [intervals.rate_difference(random.choice(pilot, count), range(count)).low > 0 for _ in range(500)]
    assert 0.75 < np.mean(found) < 0.9
