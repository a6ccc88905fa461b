"""Detected fixations against those of human coders or of Tobii. bench/fixations.py prints the figures."""

import csv

import numpy as np
from sklearn.metrics import cohen_kappa_score

from engine.runtime.analysis import analyze
from models.detector import FIXATION


def runs(flags):
    """(n, 2): the first and last sample of each run of True."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2) - [0, 1]


def flags(spans, n_samples):
    inside = np.zeros(n_samples, bool)
    for first, last in spans:
        inside[first : last + 1] = True
    return inside


def detect(t_s, xy_px, screen, detector):
    """The first and last sample of each row of the `fixations` table."""
    table = analyze(t_s, *xy_px.T, screen, detector=detector).fixations
    return np.searchsorted(t_s, np.column_stack([table["start_s"], table["end_s"]]))


def count_events(found, true):
    """Found, true and matched fixations; then true ones that are split, and that are merged with another."""
    found, true = np.reshape(found, (-1, 1, 2)), np.reshape(true, (1, -1, 2))
    shared = np.minimum(found[..., 1], true[..., 1]) - np.maximum(found[..., 0], true[..., 0]) + 1
    n_found, n_true = np.diff(found)[..., 0] + 1, np.diff(true)[..., 0] + 1
    matched = shared > (n_found + n_true - shared) / 2
    pieces, swallowed = (shared > n_found / 2).sum(axis=0), (shared > n_true / 2).sum(axis=1)
    return np.array([*shared.shape, matched.sum(), (pieces > 1).sum(), swallowed[swallowed > 1].sum()])


def agreement(recordings, found, coders=(0, 1)):
    """Kappa, event F1, % split and % merged: recordings pooled, then the mean over coders."""
    ours = np.concatenate([flags(spans, len(one.t_s)) for spans, one in zip(found, recordings, strict=True)])
    figures = []
    for coder in coders:
        true = [one.labels[:, coder] == FIXATION for one in recordings]
        n_found, n_true, matched, split, merged = sum(map(count_events, found, map(runs, true)))
        kappa = cohen_kappa_score(ours, np.concatenate(true))
        figures.append((kappa, 2 * matched / (n_found + n_true), 100 * split / n_true, 100 * merged / n_true))
    return np.mean(figures, axis=0)


def read_prolab(path):
    """Times, positions and the spans of Tobii's own fixations."""
    with path.open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["Sensor"] == "Eye Tracker"]
    t_s = np.array([float(row["Eyetracker timestamp [μs]"]) for row in rows]) / 1e6
    xy_px = np.array([[float(row[f"Gaze point {axis} [DACS px]"] or "nan") for axis in "XY"] for row in rows])
    return t_s, xy_px, runs(np.array([row["Eye movement type"] == "Fixation" for row in rows]))
