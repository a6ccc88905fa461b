"""How far each reader is, how good their data is, and what they have to read again."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.report.readings import Readings, codes, median, numbers
from engine.study import read_table
from nodes.viewer.worklist import count_images

REASONS = {
    "low_valid_share": "The tracker often lost the eyes. Check the reader's position.",
    "noisy": "Gaze was noisy. Check the lighting, and calibrate.",
    "off_screen": "Much gaze was off the screen. Check the screen's resolution, and calibrate.",
    "low_rate": "Too few samples arrived.",
    "interrupted": "The reader had not finished when the image was taken away.",
    "late_gaze": "Gaze arrived too late to be placed.",
    "late_event": "A viewer event arrived late or out of order.",
    "bad_event": "A viewer event was malformed.",
    "clock_step": "The tracker's clock jumped.",
    "foreign_clock": "Gaze and events were stamped by different clocks.",
    "no_dwell": "No fixation fell on the image.",
}


class Progress:
    def __init__(self, study: Path, readings: Readings, max_rows: int) -> None:
        looks = readings.looks
        self.n_read = len(pc.unique(looks["image_id"]))
        self.n_listed = count_images(study)  # 0 unless `engine view` gave the readers a worklist
        self.n_images = max(self.n_read, self.n_listed)
        self.quality = _quality(looks)

        # A reader's task on an image is done by any usable reading of it; otherwise the last one stands for it.
        task, usable = codes(looks["reader_id"], looks["image_id"]), numbers(looks, "usable")
        done = np.bincount(task, usable) > 0
        last = len(task) - 1 - np.unique(task[::-1], return_index=True)[1]
        repeat = looks.take(last[~done]).sort_by([("reader_id", "ascending"), ("image_id", "ascending")])
        repeat = repeat.select(["reading_id", "reader_id", "image_id", "valid_share", "flags"]).to_pylist()
        for row in repeat:
            row["flags"] = row["flags"] or ["no_dwell"]
        self.n_repeat, self.repeat = len(repeat), repeat[:max_rows]
        counts = Counter(flag for row in repeat for flag in row["flags"]).most_common(max_rows)
        self.reasons = [(flag, count, REASONS.get(flag, "")) for flag, count in counts]

        masks = read_table(study, "masks", ["reading_id", "problem"])
        if len(masks):
            masks = masks.filter(pc.is_in(masks["reading_id"], readings.rows["reading_id"]))
        self.masks = Counter(masks["problem"].to_pylist()).most_common()

        targets = read_table(study, "validations", ["session_id", "offset_deg"])
        reader = codes(looks["reader_id"])
        self.n_readers = int(reader.max()) + 1
        self.readers = []
        for number in np.argsort(-np.bincount(reader), kind="stable")[:max_rows]:
            own = np.flatnonzero(reader == number)
            tasks = done[np.unique(task[own])]
            counted = {"done": int(tasks.sum()), "repeat": int((~tasks).sum())}
            self.readers.append(counted | _reader(looks.take(own), targets))
        self.readers.sort(key=lambda row: row["reader_id"] or "")


def _reader(looks: pa.Table, targets: pa.Table) -> dict[str, Any]:
    sessions, offset_deg = pc.unique(looks["session_id"]), None
    if len(targets):
        offset_deg = pc.mean(targets.filter(pc.is_in(targets["session_id"], sessions))["offset_deg"]).as_py()
    reader_id = looks["reader_id"][0].as_py()
    return _quality(looks) | {"reader_id": reader_id, "n_sessions": len(sessions), "offset_deg": offset_deg}


def _quality(looks: pa.Table) -> dict[str, Any]:
    return {
        **{name: median(numbers(looks, name)) for name in ("valid_share", "rate_hz", "rms_s2s_deg")},
        "n": len(looks),
        "usable_share": float(numbers(looks, "usable").mean()),
        "reading_s": median(numbers(looks, "end_s") - numbers(looks, "start_s")),
    }
