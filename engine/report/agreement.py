"""Agreement on binary labels: between readers, and between a reader's gaze and their answer."""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.arrays import Floats, Ints
from engine.report.readings import Readings, codes, numbers
from engine.scores import auroc_interval

PAIRED_READERS = 12  # those with the most labels; 66 pairs
DRAWS = 2000
MIN_FOR_INTERVAL = 10


class Estimate(NamedTuple):
    """NaN where it is not defined, as when every label is the same."""

    value: float
    low: float
    high: float


def kappa(counts: Ints) -> Estimate:
    """Cohen 1960, from the numbers of images labelled (0, 0), (0, 1), (1, 0) and (1, 1)."""

    def of(n: Ints) -> Floats:
        a, b, c, d = n.T.astype(float)
        found: Floats = 2 * (a * d - b * c) / ((a + b) * (b + d) + (a + c) * (c + d))
        return found

    return _bootstrap(of, counts)


def alpha(zeros: Ints, ones: Ints) -> Estimate:
    """Krippendorff's alpha, from each image's numbers of 0s and 1s. It needs no reader to have read them all."""
    patterns, counts = np.unique(np.column_stack((zeros, ones)), axis=0, return_counts=True)
    a, b = patterns.T.astype(float)
    return _bootstrap(lambda n: 1 - (n @ (a + b) - 1) * (n @ (a * b / (a + b - 1))) / ((n @ a) * (n @ b)), counts)


def _bootstrap(statistic: Callable[[Ints], Floats], counts: Ints) -> Estimate:
    """A 95% percentile interval over images, of which only the number of each sort matters."""
    total, low, high = int(counts.sum()), np.nan, np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        value = float(statistic(counts))
        drawn = statistic(np.random.default_rng(0).multinomial(total, counts / total, DRAWS))
    if total >= MIN_FOR_INTERVAL and np.isfinite(value):
        low, high = np.nanquantile(drawn, [0.025, 0.975]).tolist()
    return Estimate(value, low, high) if low < high else Estimate(value, np.nan, np.nan)


def between_readers(rows: pa.Table, column: str, unit: list[str], max_rows: int) -> dict[str, Any] | None:
    """None if no two readers have labelled the same `unit`. Of a reader's repeats, the last one counts."""
    rows = rows.filter(pc.is_valid(rows[column]))
    keys = ["reader_id", *unit]
    by_look = rows.group_by(["look", *keys], use_threads=False).aggregate([(column, "max")])
    labels = by_look.group_by(keys, use_threads=False).aggregate([(f"{column}_max", "last")])
    item, reader = codes(*(labels[name] for name in unit)), codes(labels["reader_id"])
    label = labels[f"{column}_max_last"].to_numpy()
    n_labels, ones = np.bincount(item), np.bincount(item, label).astype(np.int64)
    if not (shared := n_labels > 1).any():
        return None

    most = np.argsort(-np.bincount(reader, shared[item]), kind="stable")[:PAIRED_READERS]
    by_reader = {}
    for number in most:
        own = reader == number
        by_reader[labels["reader_id"][own.argmax()].as_py()] = given = np.full(len(n_labels), -1)
        given[item[own]] = label[own]
    pairs = []
    for first, second in itertools.combinations(sorted(by_reader, key=lambda name: name or ""), 2):
        a, b = by_reader[first], by_reader[second]
        if (counts := np.bincount((2 * a + b)[(a >= 0) & (b >= 0)], minlength=4)).any():
            pairs.append({"readers": (first, second), **_table(counts)})

    split = np.flatnonzero((ones > 0) & (ones < n_labels))
    row_of = np.unique(item, return_index=True)[1]
    return {
        "n": int(shared.sum()),
        "alpha": alpha((n_labels - ones)[shared], ones[shared]),
        "pairs": pairs,
        "all_paired": reader.max() < PAIRED_READERS,
        "n_split": len(split),
        "split": [(labels["image_id"][row_of[i]].as_py(), ones[i], n_labels[i] - ones[i]) for i in split[:max_rows]],
    }


def with_answers(readings: Readings) -> dict[str, Any]:
    """The weak labels, and how well they match what the same reader said of the same image."""
    rows = readings.rows
    weak, answer, p = (numbers(readings.clean, name) for name in ("weak_label", "reader_label", "p_abnormal"))
    both, scored = np.isfinite(weak + answer), np.isfinite(p + answer)
    auroc = None
    if len(np.unique(answer[scored])) == 2:
        images = codes(readings.clean["image_id"])[scored]
        auroc = Estimate(*auroc_interval(p[scored], answer[scored].astype(np.int64), images))
    return {
        "counts": Counter(rows["weak_label"].to_pylist()),
        "withheld": Counter(rows["abstain_reason"].drop_null().to_pylist()).most_common(10),
        "table": _table(np.bincount((2 * answer + weak)[both].astype(int), minlength=4)) if both.any() else None,
        "auroc": auroc,
    }


def _table(counts: Ints) -> dict[str, Any]:
    return {"counts": counts, "n": counts.sum(), "same": (counts[0] + counts[3]) / counts.sum(), "kappa": kappa(counts)}
