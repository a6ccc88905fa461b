"""The session's readings, and what of them a browser may see."""

import contextlib
import os
import tempfile
import threading
from pathlib import Path
from typing import Any

import numpy as np

from engine import wire
from engine.messages import Reading, Row
from nodes.monitor.mirror import scanpath

TRAIL_POINTS = 4000
PAGE = 100

# All that is sent while the session is blind. It lists what is safe, because a user's own node may add a label.
BLIND_COLUMNS = (
    *("reading_id", "image_id", "reader_id", "slice", "width_px", "height_px", "start_s", "end_s", "flags"),
    *("valid_share", "rate_hz", "rms_s2s_deg", "off_screen_share", "time_spent_s", "n_fixations", "max_patch_s"),
    *("unique_patches", "diffusivity", "duration_mean_s", "fixation_rate_hz", "supersedes"),
    *("case_id", "case_key", "window_center", "window_width", "unplaced_s"),
)


class History:
    """Readings wait in a nameless file, so that a long session takes little memory."""

    def __init__(self, study: Path) -> None:
        self.version = 0  # rises with every change
        self.cases: set[str] = set()
        self.targets: list[dict[str, Any]] = []  # of the latest validation
        self._file = tempfile.TemporaryFile(buffering=0, dir=study)  # noqa: SIM115
        self._lock = threading.Lock()
        self._places: list[tuple[int, int]] = []  # offset and size
        self._rows: dict[str, dict[str, dict[str, Any]]] = {}  # reading id -> topic -> values

    def __len__(self) -> int:
        return len(self._places)

    def add(self, message: Reading | Row) -> None:
        if isinstance(message, Reading):
            self.cases.add(message.row["case_key"])
            if message.row["glimpsed"]:
                return
            row = {name: value for name, value in message.row.items() if name != "dwell_s"}
            trail = message.trail[:: 1 + len(message.trail) // TRAIL_POINTS]
            data = wire.encode(Reading(row, message.fixations, trail, np.empty((0, 0))))
            with self._lock, contextlib.suppress(OSError):  # a full disk has its own alarm
                offset = self._file.seek(0, os.SEEK_END)
                if self._file.write(data) == len(data):
                    self._places.append((offset, len(data)))
        elif message.topic == "validation":
            number = message.values["validation"]
            self.targets = [*(row for row in self.targets if row["validation"] == number), message.values]
        elif reading_id := message.values.get("reading_id"):
            self._rows.setdefault(reading_id, {})[message.topic] = message.values
        self.version += 1

    def page(self, last: int, blind: bool) -> list[dict[str, Any]]:
        """Readings count from 1. These are `last` and those before it, newest first."""
        numbers = range(min(last, len(self)), 0, -1)[:PAGE]
        return [self._entry(number, self._read(number), blind) for number in numbers]

    def replay(self, number: int) -> dict[str, Any]:
        reading = self._read(number)
        trail = np.column_stack([reading.trail[name] for name in ("x", "y", "t_s")]).round(4)
        return {"fixations": scanpath(reading.fixations), "trail": trail.tolist()}

    def mask_path(self, number: int) -> str | None:
        path: str | None = self._rows[self._read(number).row["reading_id"]]["mask"]["mask_path"]
        return path

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _entry(self, number: int, reading: Reading, blind: bool) -> dict[str, Any]:
        if blind:
            return {"number": number, "row": {name: reading.row.get(name) for name in BLIND_COLUMNS}, "rows": {}}
        return {"number": number, "row": reading.row, "rows": dict(self._rows.get(reading.row["reading_id"], {}))}

    def _read(self, number: int) -> Reading:
        if number < 1:
            raise IndexError(number)
        offset, size = self._places[number - 1]
        with self._lock:
            self._file.seek(offset)
            reading: Reading = wire.decoder(Reading).decode(self._file.read(size))
        return reading
