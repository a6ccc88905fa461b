"""The report's plots, as SVG. Each one bins its data, so its size does not grow with the study."""

from collections import Counter
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pyarrow as pa
from scipy.ndimage import gaussian_filter
from sklearn.metrics import roc_curve

from engine.app.report.cases import FEATURES, Counted, numbers
from engine.app.report.kit import ABNORMAL, NEUTRAL, NORMAL, STYLE, Plot, new_axes, plot_of
from engine.app.report.methods import SessionFacts
from engine.arrays import Bools, Floats
from engine.study.queries import fixations_of
from models.metrics import reliability

MAPPED_READINGS = 2000  # of each class

Classes = list[tuple[str, str, Bools]]  # name, colour, and the rows in it


def draw(study: Path, cases: Counted, sessions: list[SessionFacts]) -> dict[str, Any]:
    """The plots of each section, and the column that features are split by."""
    clean, looks = cases.clean, cases.rows
    split = next((name for name in ("reader_label", "weak_label") if clean[name].null_count < len(clean)), None)
    classes, everything = _classes(clean, split), _classes(looks, None)
    with mpl.rc_context(STYLE):
        return {
            "split": split,
            "progress": list(_progress(sessions)),
            "quality": [
                *_histogram(100 * numbers(looks, "valid_share"), everything, "Valid gaze (%)", (0, 100)),
                *_histogram(numbers(looks, "rms_s2s_deg"), everything, "Precision (° RMS)"),
                *_histogram(numbers(looks, "end_s") - numbers(looks, "start_s"), everything, "Reading time (s)"),
            ],
            "labels": [*_histogram(numbers(clean, "p_abnormal"), classes, "p(abnormal)", (0, 1)), *_curves(clean)],
            "features": [
                *(plot for name, text in FEATURES.items() for plot in _histogram(numbers(clean, name), classes, text)),
                *_dwell_maps(study, clean, classes),
            ],
        }


def on_image(study: Path, readings: pa.Table) -> pa.Table:
    fixations = fixations_of(study, readings, ["x", "y", "duration_s", "on_image"])
    return fixations.filter(fixations["on_image"])


def _classes(rows: pa.Table, column: str | None) -> Classes:
    if column is None:
        return [("all", NEUTRAL, np.ones(len(rows), bool))]
    label = numbers(rows, column)
    return [("normal", NORMAL, label == 0), ("abnormal", ABNORMAL, label == 1)]


def _histogram(values: Floats, classes: Classes, caption: str, span: tuple[int, int] | None = None) -> Iterator[Plot]:
    parts = [(name, colour, values[rows & np.isfinite(values)]) for name, colour, rows in classes]
    if not len(shown := np.concatenate([part for _, _, part in parts])):
        return
    # The last bar holds the top 1% as well, so that one endless reading does not flatten the rest.
    low, high = span or (shown.min(), np.quantile(shown, 0.99, method="higher"))
    bins = 20 if span else int(np.clip(2 * len(shown) ** (1 / 3), 5, 30))
    if not span and high > 0 and (shown % 1 == 0).all():  # counts: every bar covers equally many
        step = np.ceil((high - low + 1) / bins)
        edges = np.arange(low - 0.5, high + step, step)
    else:
        margin = 0.05 * max(abs(high), 1) * np.isclose(low, high)
        edges = np.linspace(max(low - margin, 0), high + margin, bins + 1)
    axes = new_axes(ylabel="% of readings")
    for name, colour, part in parts:
        share = 100 * np.histogram(part.clip(low, high), edges)[0] / max(len(part), 1)
        axes.stairs(share, edges, fill=True, facecolor=f"{colour}55", edgecolor=colour, lw=1.2, label=name)
    axes.locator_params(nbins=5)
    if len(parts) > 1:
        axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
        axes.legend(handlelength=1, loc="upper right", ncols=2, borderaxespad=0)
    yield plot_of(axes, caption)


def _progress(sessions: list[SessionFacts]) -> Iterator[Plot]:
    by_day: Counter[date] = Counter()
    for session in sessions:
        by_day.update({session.created.date(): session.n_readings} if session.created else {})
    if len(by_day) > 1:
        axes, days = new_axes(10.5, ylabel="Readings"), [day.toordinal() for day in by_day]
        axes.bar(days, list(by_day.values()), color=NORMAL)
        ticks = range(min(days), max(days) + 1, 1 + (max(days) - min(days)) // 9)
        axes.set_xticks(ticks, [date.fromordinal(day).isoformat() for day in ticks])
        yield plot_of(axes, "Readings by the day on which their session began")


def _curves(rows: pa.Table) -> Iterator[Plot]:
    p, answer = numbers(rows, "p_abnormal"), numbers(rows, "reader_label")
    known = np.isfinite(p + answer)
    p, y = p[known], answer[known].astype(np.int64)
    if len(np.unique(y)) < 2:
        return
    false, true, _ = roc_curve(y, p)
    kept = np.linspace(0, len(false) - 1, min(len(false), 300)).round().astype(int)
    for caption, (across, up), points, style in (
        ("ROC", ("False positive rate", "True positive rate"), (false[kept], true[kept]), "-"),
        ("Calibration", ("p(abnormal)", "Share called abnormal"), reliability(p, y), "o-"),
    ):
        axes = new_axes(xlabel=across, ylabel=up)
        axes.plot([0, 1], [0, 1], ":", color=NEUTRAL, lw=1)
        axes.plot(*points, style, color=NORMAL, ms=4)
        yield plot_of(axes, caption)


def _dwell_maps(study: Path, rows: pa.Table, classes: Classes) -> Iterator[Plot]:
    for name, _, chosen in classes:
        if not len(members := np.flatnonzero(chosen)):
            continue
        members = members[:: 1 + (len(members) - 1) // MAPPED_READINGS]
        fixations = on_image(study, rows.take(members))
        x, y, duration_s = (numbers(fixations, column) for column in ("x", "y", "duration_s"))
        dwell_s = gaussian_filter(np.histogram2d(y, x, 64, [[0, 1], [0, 1]], weights=duration_s)[0], 1.5)
        axes = new_axes(xticks=[], yticks=[], frame_on=False)
        axes.imshow(dwell_s, cmap="magma", vmin=0, interpolation="bilinear")
        yield plot_of(axes, f"Dwell map: {name}, n = {len(members):,}")
