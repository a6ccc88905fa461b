"""Some readings on their images. This is the only part of a report that holds patient pixels."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from engine.errors import UserError
from engine.previews import Previews
from engine.report.plots import data_address, on_image
from engine.report.readings import Readings, numbers

EXAMPLES, SIDE_PX, MAX_FIXATIONS = 12, 480, 200


def examples(study: Path, folder: Path, readings: Readings) -> list[dict[str, Any]]:
    """Usable readings, spread evenly from the highest p_abnormal to the lowest."""
    rows = readings.clean
    order = np.argsort(-numbers(rows, "p_abnormal"), kind="stable")
    rows = rows.take(order[np.linspace(0, len(order) - 1, min(len(order), EXAMPLES)).round().astype(int)])
    previews, fixations = Previews(folder, study), on_image(study, rows)
    found: list[dict[str, Any]] = rows.to_pylist()
    for row in found:
        read_px = (row["width_px"], row["height_px"]) if row["width_px"] else None
        try:
            row["address"] = data_address("image/jpeg", previews.jpeg(row["image_id"], row["slice"], read_px, SIDE_PX))
        except UserError:  # its text may list the folder's files
            row["address"] = None
        own = fixations.filter(pc.equal(fixations["reading_id"], row["reading_id"]))
        row["fixations"] = own.slice(0, MAX_FIXATIONS).to_pylist()
    return found
