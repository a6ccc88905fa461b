"""The statistics of both papers. A figure that the data cannot define is None."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.metrics import precision_recall_curve, roc_auc_score, roc_curve

from engine.arrays import Bools, Floats

Figures = dict[str, float | None]


def interval(values: Iterable[float | None]) -> dict[str, Any]:
    """The mean over seeds, and half the width of its 95% t interval."""
    known = [value for value in values if value is not None]
    half = stats.t.ppf(0.975, len(known) - 1) * stats.sem(known) if len(set(known)) > 1 else 0
    mean = float(np.mean(known)) if known else None
    return {"mean": mean, "ci95": float(half) if len(known) > 1 else None, "seeds": known}


def over_seeds(runs: list[Figures]) -> dict[str, dict[str, Any]]:
    return {name: interval(run[name] for run in runs) for name in runs[0]}


def auroc(truth: ArrayLike, scores: ArrayLike) -> float | None:
    return float(roc_auc_score(truth, scores)) if len(np.unique(truth)) == 2 else None


def roc(truth: ArrayLike, scores: ArrayLike) -> list[list[float]] | None:
    """False and true positive rates."""
    return [each.tolist() for each in roc_curve(truth, scores)[:2]] if len(np.unique(truth)) == 2 else None


def recall_threshold(truth: Bools, scores: Floats, recall: float) -> float:
    """The highest threshold that finds this share of the positives."""
    positives = np.sort(scores[truth])[::-1]
    return float(positives[int(np.ceil(round(recall * len(positives), 9))) - 1])


def at_recall(truth: Bools, scores: Floats, recall: float) -> Figures:
    if not truth.any():
        return {"precision": None, "f1": None}
    called = scores >= recall_threshold(truth, scores, recall)
    hits = (called & truth).sum()
    return {"precision": float(hits / called.sum()), "f1": float(2 * hits / (called.sum() + truth.sum()))}


def best_threshold(truth: Bools, scores: Floats) -> float:
    """Halfway through the gap between scores where F1 is highest; 0.5 unless both classes are there."""
    if truth.all() or not truth.any():
        return 0.5
    precision, recall, thresholds = precision_recall_curve(truth, scores)
    best = int((precision * recall / (precision + recall + 1e-12))[:-1].argmax())
    return float(thresholds[max(best - 1, 0) : best + 1].mean())


def recall_by_size(found: Bools, lesion_share: Floats) -> Figures:
    """Of the smallest, middle and largest third of the lesions."""
    thirds = np.array_split(np.argsort(lesion_share, kind="stable"), 3)
    return {
        f"recall_{name}": float(found[third].mean()) if len(third) else None
        for name, third in zip(("small", "medium", "large"), thirds, strict=True)
    }


def largest_clusters(predicted: Bools, expert: Bools) -> tuple[float, float]:
    """The largest predicted cluster that touches the lesion, and that misses it, as shares of the image."""
    count, clusters = cv2.connectedComponents(predicted.astype(np.uint8))
    shares = np.bincount(clusters.ravel(), minlength=count)[1:] / predicted.size
    touches = np.bincount(clusters[expert], minlength=count)[1:] > 0
    return float(shares[touches].max(initial=0)), float(shares[~touches].max(initial=0))


def tost(differences: Floats, bound: float) -> Figures:
    """Two one-sided paired t-tests: a small p says that the mean difference lies within ±`bound`."""
    if len(differences) < 2:
        return dict.fromkeys(("difference", "ci90", "p"))
    mean, error = differences.mean(), max(differences.std(ddof=1) / np.sqrt(len(differences)), 1e-12)
    t = stats.t(len(differences) - 1)
    p = t.sf((bound - abs(mean)) / error)
    return {"difference": float(mean), "ci90": float(t.ppf(0.95) * error), "p": float(p)}
