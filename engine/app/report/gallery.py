"""Some readings on their images. This is the only part of a report that holds patient pixels."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from engine.app.report.cases import Counted, numbers
from engine.app.report.kit import data_address
from engine.app.report.plots import on_image
from engine.errors import UserError
from engine.images import ImageFolder, Window
from engine.images.previews import preview

EXAMPLES, SIDE_PX, MAX_FIXATIONS = 12, 480, 200


def examples(study: Path, folder: ImageFolder, cases: Counted) -> list[dict[str, Any]]:
    """Usable readings, spread evenly from the highest p_abnormal to the lowest."""
    rows = cases.clean
    order = np.argsort(-numbers(rows, "p_abnormal"), kind="stable")
    rows = rows.take(order[np.linspace(0, len(order) - 1, min(len(order), EXAMPLES)).round().astype(int)])
    fixations = on_image(study, rows)
    found: list[dict[str, Any]] = rows.to_pylist()
    for row in found:
        read_px = (row["width_px"], row["height_px"]) if row["width_px"] else None
        try:
            image = folder.open(row["image_id"], row["reading_id"])
            row["address"] = data_address("image/jpeg", preview(image, row["slice"], Window.of(row), read_px, SIDE_PX))
        except UserError:  # its text may list the folder's files
            row["address"] = None
        own = fixations.filter(pc.equal(fixations["reading_id"], row["reading_id"]))
        row["fixations"] = own.slice(0, MAX_FIXATIONS).to_pylist()
    return found
