"""Agreement on binary labels: between readers, and between a reader's gaze and their answer."""

import itertools
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.app.report.cases import Counted, codes, numbers, task_name
from engine.arrays import Ints
from models.metrics import Estimate, alpha, auroc_interval, kappa

PAIRED_READERS = 12  # those with the most labels; 66 pairs


def between_readers(rows: pa.Table, column: str, max_rows: int) -> dict[str, Any] | None:
    """None if no two readers have labelled one case under one condition. Of a reader's repeats, the last counts."""
    rows = rows.filter(pc.is_valid(rows[column]))
    labels = rows.group_by(["reader_id", "case_id", "condition"], use_threads=False).aggregate([(column, "last")])
    item, reader = codes(labels["case_id"], labels["condition"]), codes(labels["reader_id"])
    label = labels[f"{column}_last"].to_numpy()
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
        "split": [
            (task_name(labels.slice(row_of[i], 1).to_pylist()[0]), ones[i], n_labels[i] - ones[i])
            for i in split[:max_rows]
        ],
    }


def with_answers(cases: Counted) -> dict[str, Any]:
    """The weak labels, and how well they match what the same reader said of the same case."""
    rows = cases.rows
    weak, answer, p = (numbers(cases.clean, name) for name in ("weak_label", "reader_label", "p_abnormal"))
    both, scored = np.isfinite(weak + answer), np.isfinite(p + answer)
    auroc = None
    if len(np.unique(answer[scored])) == 2:
        images = codes(cases.clean["case_id"])[scored]
        auroc = Estimate(*auroc_interval(p[scored], answer[scored].astype(np.int64), images))
    return {
        "counts": Counter(rows["weak_label"].to_pylist()),
        "withheld": Counter(rows["abstain_reason"].drop_null().to_pylist()).most_common(10),
        "table": _table(np.bincount((2 * answer + weak)[both].astype(int), minlength=4)) if both.any() else None,
        "auroc": auroc,
    }


def _table(counts: Ints) -> dict[str, Any]:
    return {"counts": counts, "n": counts.sum(), "same": (counts[0] + counts[3]) / counts.sum(), "kappa": kappa(counts)}
