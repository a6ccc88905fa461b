"""How far each reader is, how good their data is, and what they have to read again."""

import itertools
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.app.report.cases import Counted, codes, median, numbers, task_name
from engine.arrays import Floats
from engine.runtime.access import read_table
from engine.study.catalogue import Identities

REASONS = {
    "low_valid_share": "The tracker often lost the eyes. Check the reader's position.",
    "noisy": "Gaze was noisy. Check the lighting, and calibrate.",
    "unplaced": "For much of the time, the image was not recognised on the screen.",
    "off_screen": "Much gaze was off the screen. Check the screen's resolution, and calibrate.",
    "low_rate": "Too few samples arrived.",
    "interrupted": "The reader had not finished when the image was taken away.",
    "late_gaze": "Gaze arrived too late to be placed.",
    "late_event": "A viewer event arrived late or out of order.",
    "bad_event": "A viewer event was malformed.",
    "clock_step": "The tracker's clock jumped.",
    "foreign_clock": "Gaze and events were stamped by different clocks.",
    "unknown_position": "The file does not say where the image lay. Import it again with --images or --placement.",
    "burst_timestamps": "The tracker's program stamped samples as it sent them, not as they were captured.",
    "wrong_resolution": "The tracker seems to be set to a smaller screen. Check its resolution, and calibrate.",
    "no_dwell": "No fixation fell on the image.",
}


class Progress:
    def __init__(self, study: Path, cases: Counted, max_rows: int) -> None:
        looks = cases.rows.append_column("offset_deg", pa.array(_offsets_deg(study, cases.rows)))
        self.n_read = len(pc.unique(looks["case_id"]))
        identities = Identities(study)  # it lists none unless `engine view` gave the readers a worklist
        self.n_listed = len(set(map(identities.usual_id, identities.listed)))
        self.n_conditions = len(pc.unique(looks["condition"]))
        self.quality = _quality(looks)

        # A reader's task on an image is done by any usable reading of it; otherwise the last one stands for it.
        task, usable = codes(looks["reader_id"], looks["case_id"], looks["condition"]), numbers(looks, "usable")
        done = np.bincount(task, usable) > 0
        last = len(task) - 1 - np.unique(task[::-1], return_index=True)[1]
        repeat = looks.take(last[~done]).sort_by([("reader_id", "ascending"), ("case_id", "ascending")])
        repeat = repeat.select(["case_key", "reader_id", "case_id", "condition", "valid_share", "flags"]).to_pylist()
        for row in repeat:
            row |= {"flags": row["flags"] or ["no_dwell"], "name": task_name(row)}
        self.n_repeat, self.repeat = len(repeat), repeat[:max_rows]
        counts = Counter(flag for row in repeat for flag in row["flags"]).most_common(max_rows)
        self.reasons = [(flag, count, REASONS.get(flag, "")) for flag, count in counts]

        masks = read_table(study, "masks", ["reading_id", "problem", "area_px"])
        if len(masks):
            masks = masks.filter(pc.is_in(masks["reading_id"], cases.readings["reading_id"]))
        self.masks = Counter(
            f"with the problem {row['problem']}" if row["problem"] else "with a region" if row["area_px"] else "empty"
            for row in masks.to_pylist()
        ).most_common()

        reader = codes(looks["reader_id"])
        self.n_readers = int(reader.max()) + 1
        most_tasks = int(np.bincount(reader[np.unique(task, return_index=True)[1]]).max())
        self.n_images = max(self.n_read, self.n_listed, most_tasks)
        self.readers = []
        for number in np.argsort(-np.bincount(reader), kind="stable")[:max_rows]:
            own = np.flatnonzero(reader == number)
            tasks = done[np.unique(task[own])]
            counted = {"done": int(tasks.sum()), "repeat": int((~tasks).sum())}
            self.readers.append(counted | _reader(looks.take(own)))
        self.readers.sort(key=lambda row: row["reader_id"] or "")


def _offsets_deg(study: Path, looks: pa.Table) -> Floats:
    """For each reading, the mean offset at the last validation before it, or else at its session's first.

    So a calibration that was redone counts for nothing. `engine calibrate` may record a session of its own, which
    holds for the next one of that day.
    """
    found = np.full(len(looks), np.nan)
    targets = read_table(study, "validations", ["session_id", "origin", "validation", "start_s", "offset_deg"])
    if not len(targets):
        return found
    targets = targets.drop_null().filter(pc.field("origin").isin(pc.unique(looks["origin"])))
    means = targets.group_by(["session_id", "validation"]).aggregate([("start_s", "min"), ("offset_deg", "mean")])
    rounds = defaultdict(list)
    for row in means.sort_by("start_s_min").to_pylist():
        rounds[row["session_id"]].append((row["start_s_min"], row["offset_deg_mean"]))
    read = set(pc.unique(looks["session_id"]).to_pylist())
    ids = sorted(read | rounds.keys())  # a live session's id begins with its date and time
    session, end_s = pc.index_in(looks["session_id"], pa.array(ids)).to_numpy(), numbers(looks, "end_s")
    for number, (before, session_id) in enumerate(itertools.pairwise(["", *ids])):
        holds = before not in read and before[:8] == session_id[:8]
        if known := [(-np.inf, offset_deg) for _, offset_deg in rounds[before][-1:] if holds] + rounds[session_id]:
            (start_s, offsets_deg), own = np.transpose(known), session == number
            found[own] = offsets_deg[(np.searchsorted(start_s, end_s[own]) - 1).clip(0)]
    return found


def _reader(looks: pa.Table) -> dict[str, Any]:
    own = {"reader_id": looks["reader_id"][0].as_py(), "n_sessions": len(pc.unique(looks["session_id"]))}
    return _quality(looks) | own


def _quality(looks: pa.Table) -> dict[str, Any]:
    return {
        **{name: median(numbers(looks, name)) for name in ("valid_share", "rate_hz", "rms_s2s_deg", "offset_deg")},
        "n": len(looks),
        "usable_share": float(numbers(looks, "usable").mean()),
        "reading_s": median(numbers(looks, "end_s") - numbers(looks, "start_s")),
    }
