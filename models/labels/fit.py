"""Fit either label model to readings, given as rows of the `readings` table."""

from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from scipy.optimize import brentq, minimize
from scipy.special import expit
from sklearn.metrics import precision_recall_curve

from engine.arrays import Floats, Ints
from nodes.labels.baseline import baselines
from nodes.labels.model import PAPER_FEATURES, Asymmetry, Gaussians, GazeWs

FOLDS = 5
TYPICAL_READINGS = 10  # after this many, a reader's own baseline replaces that of the whole study

# How far labels may move the label-free model: prior standard deviations of its overall steepness (as a
# share), of each cue's weight and of the intercept. Fewer labels than MIN_TO_REWEIGH only calibrate it.
STEEPNESS_SD, WEIGHT_SDS, INTERCEPT_SD = 0.4, (0.25, 0.25, 0.25, 0.0), 1.0
MIN_TO_REWEIGH = 50
# Another task may need other weights, or other signs. A model that starts from nothing, with this standard
# deviation for each, takes over if it makes the labels BAYES_FACTOR times as likely.
FREE_SD, BAYES_FACTOR = 3.0, 20


class AsymmetryFit:
    """Baselines come from every reading, whether it has a label or not."""

    def __init__(self, readings: pa.Table, prior: Asymmetry) -> None:
        """`readings` are `clean`, and of one kind."""
        readers = baselines(readings)
        anonymous = readings.drop_columns("reader_id").append_column("reader_id", pa.nulls(len(readings), pa.string()))
        typical = replace(baselines(anonymous)[0], n=min(len(readings), TYPICAL_READINGS))
        readers = [each for each in readers if each.n >= typical.n]
        by_id = {each.reader_id: each for each in readers}
        self.z = np.array([by_id.get(row["reader_id"], typical).standardise(row) for row in readings.to_pylist()])
        scores = self.z @ prior.weights
        intercept = brentq(lambda b: expit(scores + b).mean() - prior.prevalence, -1e3, 1e3)
        self._prior = replace(prior, readers=readers, typical=typical, intercept=intercept)

    def fit(self, index: Ints, y: Ints) -> Asymmetry:
        """The most probable model, given labels `y` for these readings (which may be none)."""
        cues = np.c_[self.z[index], np.ones(len(y))]
        default = np.array([*self._prior.weights, self._prior.intercept])
        weight_sds = np.multiply(WEIGHT_SDS, len(y) >= MIN_TO_REWEIGH)
        moves = np.c_[np.append(default[:-1], 0) * STEEPNESS_SD, np.diag([*weight_sds, INTERCEPT_SD])]
        near, near_evidence = _regress(cues, y, default, moves, -0.9 / STEEPNESS_SD)  # never turn it over
        free, free_evidence = _regress(cues, y, 0 * default, FREE_SD * np.eye(len(default)))
        *weights, intercept = (free if free_evidence - near_evidence > np.log(BAYES_FACTOR) else near).tolist()
        p = expit(self.z @ weights + intercept)
        return replace(
            self._prior,
            weights=tuple(weights),
            intercept=intercept,
            prevalence=float(p.mean()),
            threshold=float(np.quantile(p, 1 - p.mean())),  # as many positive labels as expected findings
        )

    def predict(self, model: Asymmetry, index: Ints) -> Floats:
        return np.asarray(expit(self.z[index] @ model.weights + model.intercept))


def _regress(cues: Floats, y: Ints, start: Floats, moves: Floats, least: float | None = None) -> tuple[Floats, float]:
    """Logistic regression whose weights are `start + moves @ step`, for a standard normal step.

    Returns the likeliest weights, and the labels' log-likelihood by Laplace's approximation. The first
    entry of the step is at least `least`.
    """
    offset, design = cues @ start, cues @ moves

    def loss(step: Floats) -> tuple[float, Floats]:
        log_odds = offset + design @ step
        misfit = (np.logaddexp(0, log_odds) - y * log_odds).sum()
        return misfit + step @ step / 2, design.T @ (expit(log_odds) - y) + step

    bounds = [(least, None)] + [(None, None)] * (design.shape[1] - 1)
    step = minimize(loss, np.zeros(design.shape[1]), jac=True, bounds=bounds).x
    p = expit(offset + design @ step)
    curvature = design.T * p * (1 - p) @ design + np.eye(len(step))
    return start + moves @ step, -loss(step)[0] - np.linalg.slogdet(curvature)[1] / 2


class GazeWsFit:
    def __init__(self, readings: pa.Table) -> None:
        self._x = np.column_stack([readings[name].to_numpy() for name in PAPER_FEATURES]).astype(float)

    def fit(self, index: Ints, y: Ints) -> GazeWs:
        """Its threshold is 0.5; choose one with `best_f1_threshold`."""
        x = self._x[index]
        floor = np.where(x.std(0) > 0, x.std(0) / 100, 1)  # `mets` can give a whole class max_patch_s = 0
        normal, abnormal = (
            Gaussians(tuple(part.mean(0).tolist()), tuple(np.maximum(part.std(0), floor).tolist()))
            for part in (x[y == 0], x[y == 1])
        )
        return GazeWs(prevalence=float(y.mean()), threshold=0.5, normal=normal, abnormal=abnormal)

    def predict(self, model: GazeWs, index: Ints) -> Floats:
        rows = (dict(zip(PAPER_FEATURES, values, strict=True)) for values in self._x[index].tolist())
        return np.array([model.p_abnormal(row) for row in rows])


def cross_validate(fitter: Any, index: Ints, y: Ints, images: Ints) -> Floats:
    """p_abnormal of each labelled reading, from a model that saw no label of its image.

    `images` numbers the image of each, and there are at least two images of each class.
    """
    _, first, image = np.unique(images, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(0).random(len(first)), y[first]))
    fold = (np.argsort(order) % FOLDS)[image]  # dealt out class by class
    p = np.empty(len(y))
    for held_out in (fold == number for number in np.unique(fold)):
        p[held_out] = fitter.predict(fitter.fit(index[~held_out], y[~held_out]), index[held_out])
    return p


def best_f1_threshold(p: Floats, y: Ints) -> float:
    precision, recall, thresholds = precision_recall_curve(y, p)
    f1 = precision * recall / np.maximum(precision + recall, 1e-12)
    return float(thresholds[f1[:-1].argmax()])
