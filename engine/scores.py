"""How good weak labels are."""

import numpy as np
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from engine.arrays import Floats, Ints


def auroc_interval(p: Floats, y: Ints, images: Ints) -> tuple[float, float, float]:
    """AUROC and its 95% score interval, with the variance of Hanley and McNeil 1982.

    Several readings of one image count as one case. Unlike a bootstrap, it stays wide at an AUROC of 1.
    """
    auroc = float(roc_auc_score(y, p))
    m, n = (len(np.unique(images[y == label])) for label in (1, 0))
    a = np.append(np.linspace(0, 1, 2001), auroc)
    variance = a * (1 - a) * (1 + ((m + n) / 2 - 1) * ((1 - a) / (2 - a) + a / (1 + a))) / (m * n)
    inside = a[np.abs(a - auroc) <= 1.96 * np.sqrt(variance)]
    return auroc, float(inside.min()), float(inside.max())


def reliability(p: Floats, y: Ints) -> tuple[Floats, Floats]:
    """Mean probability and share of positives in up to ten equally full bins."""
    bins = np.array_split(np.argsort(p, kind="stable"), min(max(len(p) // 10, 1), 10))
    return np.array([p[each].mean() for each in bins]), np.array([y[each].mean() for each in bins])


def calibration_error(p: Floats, y: Ints) -> float:
    return float(np.abs(np.subtract(*reliability(p, y))).mean())


def abstention(p: Floats, y: Ints, threshold: float, coverage: float) -> tuple[float, float, float]:
    """The range of p around the threshold that leaves this share labelled, and the accuracy of those labels.

    It is even in log-odds about the threshold and not about 0.5, which would drop nearly all of a rare class.
    """
    log_odds = logit(np.append(p, threshold).clip(1e-15, 1 - 1e-15))
    distance = np.abs(log_odds[:-1] - log_odds[-1])
    margin = np.quantile(distance, 1 - coverage)
    low, high = expit(log_odds[-1] + np.array([-margin, margin])).tolist()
    return low, high, float(((p >= threshold) == y)[distance >= margin].mean())


def attention(area: Floats, dwell_share: Floats) -> tuple[float, float]:
    """Sparsity and attention gap (Saab et al. 2021, Eq. 1), from regions' shares of image and dwell."""
    return float(np.mean(area)), float(logit(np.mean(dwell_share)) - logit(np.mean(area)))
