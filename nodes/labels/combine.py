"""One label for an image that several readers have read."""

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import Any

from nodes.labels.model import logit, sigmoid

NEEDED = ("image_id", "slice", "reader_id", "p_abnormal", "weak_label", "label_threshold")
COMBINED = ("image_id", "slice", "n_readers", "p_abnormal", "weak_label")


def combine_readers(rows: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """One row per image and slice, with the columns `COMBINED`.

    `rows` are readings with the columns `NEEDED`. Abstentions are left out, and an image that has nothing
    else gets None. Log-odds are averaged, first within each reader and then over the readers: adding them
    would count twice whatever misleads every reader.
    """
    images: dict[tuple[str, int | None], dict[str | None, list[Mapping[str, Any]]]] = {}
    for row in rows:
        readers = images.setdefault((row["image_id"], row["slice"]), {})
        if row["weak_label"] is not None:
            readers.setdefault(row["reader_id"], []).append(row)
    combined = []
    for image, readers in images.items():
        p = label = None
        if readers:
            log_odds, threshold = (
                fmean([fmean([logit(row[name]) for row in own]) for own in readers.values()])
                for name in ("p_abnormal", "label_threshold")
            )
            p, label = sigmoid(log_odds), int(log_odds >= threshold)
        combined.append(dict(zip(COMBINED, (*image, len(readers), p, label), strict=True)))
    return combined
