import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from models import metrics

TRUTH = np.array([1, 0, 1, 1, 0, 1, 0, 0], bool)
SCORES = np.array([0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.2, 0.1])


def test_interval_is_students():
    assert metrics.interval([1, 2, 3, None])["ci95"] == pytest.approx(4.303 / 3**0.5, abs=1e-3)
    assert metrics.interval([0.5]) == {"mean": 0.5, "ci95": None, "seeds": [0.5]}


def test_operating_points():
    assert metrics.at_recall(TRUTH, SCORES, 0.5) == pytest.approx({"precision": 2 / 3, "f1": 4 / 7})
    assert metrics.best_threshold(TRUTH, SCORES) == pytest.approx(0.3)
    assert metrics.auroc([1, 1], [0.2, 0.3]) is None


@given(st.floats(0.01, 1))
def test_the_recall_threshold_is_the_highest_that_reaches_the_recall(recall):
    threshold = metrics.recall_threshold(TRUTH, SCORES, recall)
    assert (SCORES[TRUTH] > threshold).mean() < recall <= (SCORES[TRUTH] >= threshold).mean() + 1e-9


def test_recall_by_size():
    figures = metrics.recall_by_size(np.array([1, 0, 1, 0, 1, 0], bool), np.array([6, 1, 5, 2, 4, 3.0]))
    assert list(figures.values()) == [0, 0.5, 1]


def test_clusters_are_told_apart_by_touching_the_lesion():
    predicted, expert = np.zeros((2, 10, 10), bool)
    predicted[:2, :2] = predicted[6:9, 6:9] = predicted[0, 9] = expert[1:4, 1:4] = True
    assert metrics.largest_clusters(predicted, expert) == (0.04, 0.09)
    assert metrics.largest_clusters(predicted & False, expert) == (0, 0)


@pytest.mark.parametrize("shift", [-0.15, 0.02, 0.08])
def test_tost_is_the_worse_of_two_one_sided_tests(shift):
    differences = np.random.default_rng(0).normal(shift, 0.1, 30)
    sides = (
        stats.ttest_1samp(differences, -0.1, alternative="greater"),
        stats.ttest_1samp(differences, 0.1, alternative="less"),
    )
    assert metrics.tost(differences, 0.1)["p"] == pytest.approx(max(side.pvalue for side in sides))
