"""Raw gaze and viewer events as a BIDS eye-tracking dataset: a subject per reader, a run per sitting."""

import csv
import gzip
import json
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from engine.arrays import Floats
from engine.errors import UserError
from engine.export.cells import escape
from engine.export.outline import BLOCK_ROWS, Outline
from engine.messages import Event, Fault, Gaze
from engine.screen import Screen
from engine.stage import Pane
from engine.study.paths import journal_paths

SLOWEST_S = 0.3  # no tracker's samples lie further apart
LONGEST_HOLE_S = 12 * 3600  # more is a clock that jumped
EYES = {1: ("cyclopean",), 2: ("left", "right")}
MEASURED = {
    "pupil_mm": ("pupil_size", {"Description": "Pupil diameter.", "Units": "mm"}),
    "pupil_au": ("pupil_size_au", {"Description": "Pupil area or diameter, as the tracker gave it.", "Units": "a.u."}),
    "distance_mm": ("eye_distance", {"Description": "From the eye to the screen.", "Units": "mm"}),
}
PHYSIO: dict[str, Any] = {
    "PhysioType": "eyetrack",
    "SampleCoordinateSystem": "gaze-on-screen",
    "StartTime": 0,
    "Columns": ["timestamp", "x_coordinate", "y_coordinate"],
    "timestamp": {"Description": "Capture time on the recording's clock, in order of arrival.", "Units": "s"},
    "x_coordinate": {"Description": "From the screen's left edge.", "Units": "pixel"},
    "y_coordinate": {"Description": "From the screen's top edge.", "Units": "pixel"},
}
PHYSIO_EVENTS = {
    "Description": "What the viewer showed, and faults of the recording.",
    "Columns": ["onset", "duration", "trial_type", "message"],
    "OnsetSource": "timestamp",
    "trial_type": {"Levels": {"viewer": "A viewer event.", "fault": "A fault in the input."}},
    "message": {"Description": "The viewer event as JSON, or the name of the fault."},
}
EVENTS = {
    "TaskName": "reading",
    "trial_type": {"Levels": {"reading": "One image or stack was on the screen."}},
    "image_id": {"Description": "The image's id in the study."},
    "reader_label": {"Description": "The reader's own answer.", "Levels": {"0": "normal", "1": "abnormal"}},
}
README = """Eye tracking of medical image reading, exported by gaze-engine. Origin of the gaze: {origins}.

Each subject is a reader. Each run is a stretch of one session in which the reader did not change.
`_events.tsv` says which image was shown when. `_physioevents.tsv.gz` has the viewer's events, with each
image's place on the screen. Samples are raw and keep their own timestamps. Where the tracker sent
none, there are rows of `n/a` at its usual rate.
"""


def export_bids(study: Path, out: Path, track: Callable[[list[Path]], Iterable[Path]]) -> Iterator[str]:
    """Write the dataset, and yield notes for the user."""
    subjects: dict[str | None, str] = {}  # numbered, since a label can only have letters and digits
    counts: Counter[str] = Counter()
    origins, skipped = set(), 0
    for path in track(journal_paths(study)):
        session = Outline(path)
        if not session.eyes or session.screen is None:
            skipped += 1
            continue
        runs = []
        sittings = [(reader, list(shown)) for reader, shown in groupby(session.shown, lambda s: s.case.first.reader_id)]
        for reader, shown in sittings or [(None, [])]:
            subject = subjects.setdefault(reader, f"sub-{len(subjects) + 1:02}")
            counts[subject] += 1
            runs.append(_Sitting(out / subject / "beh" / f"{subject}_task-reading_run-{counts[subject]:02}", shown))
        _fill(runs, session)
        for run in runs:
            run.close(session, session.screen)
        origins.add(session.origin)
    if not subjects:
        raise UserError(f"{study} has no gaze samples, which BIDS needs. Export fixations with --format csv.")
    _describe(out, subjects, sorted(origins))
    if skipped:
        yield f"Sessions without gaze samples are left out: {skipped}. --format csv has their fixations."


def _fill(runs: list["_Sitting"], session: Outline) -> None:
    changes_s = np.array([run.shown[0].start_s for run in runs[1:]])
    for block in session.blocks():
        owners = np.searchsorted(changes_s, block.gaze.t_s, side="right")
        for owner in np.unique(owners):
            runs[owner].add_gaze(block.gaze.part(owners == owner))
        for note in block.notes:
            if isinstance(note, Fault):
                first, last = np.searchsorted(changes_s, [note.start_s, note.end_s], side="right")
                for run in runs[first : last + 1]:
                    run.notes.append((note.start_s, note.end_s - note.start_s, "fault", note.flag))
            else:
                runs[_owner(note, changes_s)].notes.append((note.t_s, 0, "viewer", note.text))
        for run in runs:
            run.flush()


def _owner(event: Event, changes_s: Floats) -> int:
    """An image may end at the very moment at which the next reader's begins."""
    ends = json.loads(event.text)["event"].endswith("_off")
    return int(np.searchsorted(changes_s, event.t_s, side="left" if ends else "right"))


class _Sitting:
    """Rows gather in plain files, so that none stays open and each ends up as a single gzip member."""

    def __init__(self, stem: Path, shown: list[Pane]) -> None:
        stem.parent.mkdir(parents=True, exist_ok=True)
        self.stem, self.shown = stem, shown
        self.notes: list[tuple[float, float, str, str]] = []
        self._span_s: list[float] = []
        self._rate = (0, 1.0, np.inf)  # the longest block's length, its usual interval, and the shortest hole

    def path(self, ending: str) -> Path:
        return self.stem.with_name(f"{self.stem.name}_{ending}")

    def add_gaze(self, gaze: Gaze) -> None:
        """BIDS has a row for every tick of the tracker, so holes are filled with rows of `n/a`."""
        reached_s = np.maximum.accumulate(np.append(self._span_s[1:] or gaze.t_s[0], gaze.t_s))
        steps_s = np.diff(reached_s)
        short_s = np.sort(steps_s[not self._span_s :])
        self._span_s = [*(self._span_s[:1] or [gaze.t_s[0]]), reached_s[-1]]
        if len(short_s := short_s[short_s < SLOWEST_S]) > self._rate[0] and short_s.any():
            # A quartile by time is true for bursts too, and the mean undoes rounded timestamps.
            hole_s = 1.75 * short_s[short_s.cumsum().searchsorted(short_s.sum() / 4)]
            self._rate = len(short_s), short_s[short_s < hole_s].mean(), hole_s
        _, usual_s, hole_s = self._rate
        missing = np.where((steps_s > hole_s) & (steps_s < LONGEST_HOLE_S), np.round(steps_s / usual_s) - 1, 0)
        rows = np.cumsum(missing.astype(np.int64) + 1) - 1  # where each sample goes
        for start in range(0, rows[-1] + 1, BLOCK_ROWS):
            wanted = np.arange(start, min(start + BLOCK_ROWS, rows[-1] + 1))
            after = rows.searchsorted(wanted)  # the next sample
            ahead = rows[after] - wanted
            t_s = gaze.t_s[after] - ahead * steps_s[after] / (missing[after] + 1)
            eyes, channels = gaze.eyes[after], {name: values[after] for name, values in gaze.channels.items()}
            for values in eyes, *channels.values():
                values[ahead > 0] = np.nan
            self._write(Gaze(t_s, eyes, channels, gaze.units))

    def _write(self, gaze: Gaze) -> None:
        t_s, eyes_px = gaze.t_s, gaze.eyes_px
        options = pa.csv.WriteOptions(include_header=False, delimiter="\t", null_string="n/a")
        for eye in range(eyes_px.shape[1]):
            measured = [values[:, eye % values.shape[1]] for values in gaze.channels.values()]
            columns = [pa.array(values, mask=~np.isfinite(values)) for values in (t_s, *eyes_px[:, eye].T, *measured)]
            with self.path(f"recording-eye{eye + 1}_physio.tsv").open("ab") as file:
                pa.csv.write_csv(pa.table(columns, ["t", "x", "y", *gaze.channels]), file, options)

    def flush(self) -> None:
        if self.notes:
            with self.path("recording-eye1_physioevents.tsv").open("ab") as file:
                file.writelines(("\t".join(map(str, note)) + "\n").encode() for note in self.notes)
            self.notes.clear()

    def close(self, session: Outline, screen: Screen) -> None:
        if not self._span_s:  # the tracker was silent throughout, but BIDS has no empty recordings
            channels = dict.fromkeys(session.channels, np.full((1, 1), np.nan))
            self.add_gaze(Gaze(np.array([self.shown[0].start_s]), np.full((1, session.eyes, 2), np.nan), channels))
        own = {"SamplingFrequency": round(1 / self._rate[1], 3), "GazeOrigin": session.origin}
        own |= {"SessionID": session.id, "TaskName": "reading"}
        measured = dict(MEASURED[name] for name in session.channels)
        own |= measured | {"Columns": [*PHYSIO["Columns"], *measured]}
        for eye, name in enumerate(EYES[session.eyes], 1):
            self._pack(f"recording-eye{eye}_physio", PHYSIO | own | {"RecordedEye": name})
        self._pack("recording-eye1_physioevents", PHYSIO_EVENTS)
        display = {
            "ScreenDistance": screen.distance_mm / 1000,
            "ScreenSize": [side / 1000 for side in screen.size_mm],
            "ScreenResolution": screen.size_px,
            "ScreenOrigin": ["top", "left"],
        }
        _write_json(self.path("events.json"), EVENTS | {"StimulusPresentation": display})
        rows: list[Iterable[object]] = [("onset", "duration", "trial_type", "image_id", "reader_label")]
        first_s, last_s = self._span_s
        for shown in self.shown:
            end_s = shown.end_s if np.isfinite(shown.end_s) else max(last_s, shown.start_s)
            times = round(shown.start_s - first_s, 6), round(end_s - shown.start_s, 6)
            rows.append((*times, "reading", shown.shown.image_id, shown.off and shown.off.label))
        _write_tsv(self.path("events.tsv"), rows)

    def _pack(self, name: str, sidecar: object) -> None:
        if (plain := self.path(f"{name}.tsv")).exists():
            # Without a name or a date in the gzip header, as the validator asks.
            with (
                plain.open("rb") as rows,
                self.path(f"{name}.tsv.gz").open("xb") as file,
                gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed,
            ):
                shutil.copyfileobj(rows, packed)
            plain.unlink()
            _write_json(self.path(f"{name}.json"), sidecar)


def _describe(out: Path, subjects: dict[str | None, str], origins: list[str]) -> None:
    marks = "".join(f" (includes {origin} data)" for origin in origins if origin in ("simulated", "mouse"))
    description = {
        "Name": f"Gaze during medical image reading{marks}",
        "BIDSVersion": "1.11.0",
        "DatasetType": "raw",
        "GeneratedBy": [{"Name": "gaze-engine", "Version": version("gaze-engine")}],
    }
    _write_json(out / "dataset_description.json", description)
    (out / "README").write_text(README.format(origins=", ".join(origins)), "utf-8")
    _write_json(out / "participants.json", {"reader_id": {"Description": "n/a for an anonymous reader."}})
    rows = [("participant_id", "reader_id"), *((subject, reader) for reader, subject in subjects.items())]
    _write_tsv(out / "participants.tsv", rows)


def _write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", "utf-8")


def _write_tsv(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """For people and other programs: the exact ids are in the viewer's events."""
    with path.open("x", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, str):
        return escape(re.sub(r"[\x00-\x1f]", " ", value))
    return "n/a" if value is None else value
