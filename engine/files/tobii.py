"""The data exports of Tobii Pro Lab and of Tobii Studio 2 and 3.

They differ mostly in spelling: `Gaze point left X [DACS px]`, `GazePointXLeft` and `GazePointLeftX (ADCSpx)`.
Users choose which columns to export, so nearly all are optional.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.arrays import Bools, Floats
from engine.files.recording import Recording, Request
from engine.files.sample_table import Cues, cued
from engine.files.samples import Piece, find_measured, measured_in, sample_recording
from engine.files.shown import Shown
from engine.files.table import Chunk, Table, runs
from engine.messages import Gaze

PX = "(_(dacs|adcs|rcs)?_?px)?"
CALIBRATION = "Eyetracker Calibration"
NO_MEDIA = "", "No media", CALIBRATION
_MM = "_(dacs|adcs|rcs)?_?mm"
_EYES = ("left", "right")
_STUDIO_2 = "stimuliname|datetimestamp|microsecondtimestamp|mediawidth|(distance|camx)(left|right)"
_GEOMETRY_SAMPLES = 20_000


def spelled(pattern: str) -> str:
    """Pro Lab writes the spaces that Studio leaves out."""
    return pattern.replace(" ", "_?")


def _gaze(eye: str, axis: str, unit: str = PX) -> str:
    return spelled(f"gaze point ({eye} {axis}|{axis} {eye}){unit}")


def is_export(table: Table) -> bool:
    studio_2 = table.has("timestamp") and table.find("gazepointx(left|right)?") and table.find(_STUDIO_2)
    return bool(studio_2 or table.find(spelled("recording timestamp(_s|_ms|_us)?")))


class Export:
    """The columns that say what a row is, who read, and what was shown."""

    def __init__(self, request: Request, table: Table) -> None:
        if table.find("gaze_point_3d_x.*", "gyro_x.*"):
            raise request.error(
                "it comes from a head-worn tracker. Its positions are the scene camera's, not a screen's."
            )
        self.request, self.table = request, table
        pro_lab = table.find("recording_timestamp.*", "participant_name", "eye_movement_type.*")
        table.short_rows = self.studio = bool(table.find(".*_adcs.*") or not pro_lab)
        self.time = self.find("recording timestamp(_s|_ms|_us)?", "timestamp")
        self.media = self.find("image_id", "(presented )?media name", "stimuliname")
        self.stimulus = self.find("presented stimulus name")
        self.reader, self.recording = self.find("reader_id", "participant name"), self.find("recording name")
        self.rect = [
            self.find(f"(presented )?media {side}{PX}")
            for side in ("pos(ition)? x", "pos(ition)? y", "width", "height")
        ]
        self.size = [self.find(f"original media {side}{PX}") for side in ("width", "height")]
        self.resolution = [self.find(f"recording resolution{side}") for side in (f" width{PX}", f" height{PX}", "")]
        self.cues = [] if self.media or self.stimulus else self._cues()
        self.columns = [self.time, self.media, self.stimulus, self.reader, self.recording, *self.rect, *self.size]

    def find(self, *patterns: str) -> str | None:
        return self.table.find(*map(spelled, patterns))

    def rows(self, *columns: str | None) -> Iterator[Chunk]:
        """Those of the tracker. Rows of the mouse, the keyboard and events are mixed in with them."""
        sensor, validity = self.find("sensor"), self.find("validity (left|right)")
        kinds = "event", "studioevent", "mouseevent", "keypressevent", "externalevent", "mouse position x.*"
        events = [] if sensor or validity else list(filter(None, map(self.find, kinds)))
        for chunk in self.table.chunks([sensor, validity, *events, *columns]):
            if sensor:
                chunk = chunk.where(chunk.matches(sensor, "eye.?tracker"))
            elif validity:
                chunk = chunk.where(~chunk.matches(validity, "|na|nan"))
            for column in events:
                chunk = chunk.where(chunk.matches(column, "|na|nan"))
            if len(chunk):
                yield chunk

    def ids(self, chunk: Chunk) -> list[pa.Array]:
        """The image, the reader, the recording and the stimulus. A stimulus that has no media stands for them."""
        media, stimulus = chunk.ids(self.media), cued(self.cues, chunk) if self.cues else chunk.ids(self.stimulus)
        image = pc.if_else(pc.or_(pc.equal(media, ""), pc.equal(stimulus, CALIBRATION)), stimulus, media)
        reader = chunk.ids(self.reader, self.table.stated("Participant") or self.table.stated("Subject"))
        return [image, reader, chunk.ids(self.recording), stimulus]

    def screen_px(self, chunk: Chunk | None) -> set[tuple[float, ...]]:
        """Each resolution that these rows or the lines above the header state."""
        width, height, both = self.resolution
        if chunk and width and height:
            sizes = np.column_stack([chunk.numbers(width), chunk.numbers(height)])
            found = (sizes[run.start] for run in runs(len(sizes), *sizes.T))
            return {tuple(size.tolist()) for size in found if not np.isnan(size).any()}
        texts = chunk.ids(both).unique().to_pylist() if chunk and both else []
        texts = texts or [self.table.stated("Recording resolution"), self.table.stated("Screen resolution")]
        return {tuple(map(float, size)) for text in texts for size in re.findall(r"(\d{1,6}) ?x ?(\d{1,6})", text)}

    def per_second(self, time: str) -> float:
        """Pro Lab writes ms or µs. Trackers step by 0.8 to 33 ms, so only one of them can fit."""
        if time.endswith(("_s", "_ms", "_us")):
            return self.request.per_second(time)
        for chunk in () if self.studio else self.rows(time):
            if len(chunk) > 1:
                return 1e6 if np.median(np.diff(chunk.numbers(time, required=True))) > 200 else 1e3
        return 1e3

    def _cues(self) -> Cues:
        """Without the media columns, the events may still say when a stimulus or a calibration began and ended."""
        event, value = self.find("studioevent", "event"), self.find("studioeventdata", "event value", "descriptor")
        cues: Cues = []
        for chunk in self.table.chunks([event, value]) if event else ():
            assert event
            chunk = chunk.where(chunk.matches(event, "(image|image ?stimulus|eye ?tracker calibration) ?(start|end)"))
            rows = zip(chunk.lines.tolist(), chunk.ids(event).to_pylist(), chunk.ids(value).to_pylist(), strict=True)
            for line, kind, name in rows:
                name = CALIBRATION if "calibration" in kind.lower() else name
                if not kind.lower().endswith("end"):
                    cues.append((line, name))
                elif cues and name in ("", cues[-1][1]):  # the next may have started in the same millisecond
                    cues.append((line, ""))
        return cues


def read_export(request: Request, table: Table) -> Recording:
    export = Export(request, table)
    time = export.time or table.need("Recording timestamp")
    eyes = [eye for eye in _EYES if table.find(_gaze(eye, "x"))] or [""]
    on_media = not table.find(_gaze(eyes[0], "x")) and table.has("gazepointx_mcspx")
    points = [
        table.need(
            f"Gaze point {eye} {axis.upper()}".replace("  ", " "), _gaze(eye, axis, "_mcspx" if on_media else PX)
        )
        for eye in eyes
        for axis in "xy"
    ]
    validities = {eye: column for eye in _EYES if (column := export.find(f"validity {eye}"))}
    distance = spelled(f"eye pos(ition)? {{eye}} z({_MM})?") if export.find("eye pos.*z.*") else "distance{eye}"
    measured = find_measured(table, _EYES, pupil_mm=spelled("pupil (diameter )?{eye}(_mm)?"), distance_mm=distance)
    screen = request.geometry(**_geometry(export, time, measured.get("distance_mm", [])))
    per_second = export.per_second(time)
    fine = export.find("eyetracker timestamp(_us)?", "microsecondtimestamp") if per_second == 1e3 else None
    others = [*points, *validities.values(), *export.resolution, *chain(*measured.values()), fine]

    def lost(chunk: Chunk, eye: str) -> Bools:
        """Studio counts from 0 (good) to 4 (lost). The average of both eyes needs only one."""
        own = [chunk.matches(column, "invalid|[2-4]([.,]0*)?") for side, column in validities.items() if eye in side]
        return np.all(own, axis=0) if own else np.zeros(len(chunk), bool)

    def pieces() -> Iterator[Piece]:
        recording, offset_s = None, 0.0
        for chunk in export.rows(*export.columns, *others):
            if export.screen_px(chunk) - {screen.size_px}:
                raise request.error("its recordings differ in screen resolution. Export one file for each.")
            t_s, eyes_px = chunk.numbers(time, required=True) / per_second, chunk.points(*points)
            fine_s = _intact(chunk.optional(fine) / 1e6, t_s)
            for number, eye in enumerate(eyes):
                eyes_px[lost(chunk, eye), number] = np.nan
            eyes_px[(eyes_px == np.negative(screen.size_px)).all(axis=2)] = np.nan  # Studio 2's code for lost
            ids, places = export.ids(chunk), np.column_stack(list(map(chunk.optional, export.rect + export.size)))
            if on_media:
                eyes_px += np.nan_to_num(places[:, None, :2])
            gaze = Gaze(t_s, eyes_px, measured_in(chunk, measured))
            for run in runs(len(chunk), *ids, *places.T):
                image_id, reader_id, *trial = (column[run.start].as_py() for column in ids)
                if not np.isnan(fine_s[run]).any():
                    if recording != (reader_id, trial[0]):
                        recording, offset_s = (reader_id, trial[0]), t_s[run.start] - fine_s[run.start]
                    t_s[run] = fine_s[run] + offset_s
                if image_id in NO_MEDIA:
                    shown = Shown("", reader_id, trial=trial[0], idle=image_id == CALIBRATION)
                else:
                    place = media_place(request, places[run.start], screen.size_px, on_media)
                    shown = Shown(image_id, reader_id, *place, trial)
                yield Piece(gaze.part(run), shown)

    name = "Tobii Studio export" if export.studio else "Tobii Pro Lab export"
    return sample_recording(name, request, screen, pieces, table.text.progress)


def _intact(fine_s: Floats, t_s: Floats) -> Floats:
    """Whole milliseconds are too coarse for velocities. But a spreadsheet rounds the tracker's long microseconds."""
    steps_s = np.diff(fine_s)
    wrong = (steps_s == 0) | (np.abs(steps_s - np.diff(t_s)) > 0.002)
    return np.full(len(t_s), np.nan) if wrong.sum() > 0.1 * len(wrong) else fine_s


def media_place(
    request: Request, place: Floats, screen_px: tuple[int, int], on_media: bool
) -> tuple[tuple[float, ...] | None, tuple[float, ...] | None]:
    """A `rect_px` and a `size_px`, from the left, top, width and height on the screen, and the original size."""
    corner, drawn, original = (tuple(pair.tolist()) for pair in np.split(place, 3))
    size_px = original if np.min(original) > 0 else None
    if not np.min(drawn) > 0:
        return None, size_px
    if on_media or not np.isnan(corner).any() or drawn == screen_px:
        return (*np.nan_to_num(corner).tolist(), *drawn), size_px
    if request.placement == "centre":
        return ((screen_px[0] - drawn[0]) / 2, (screen_px[1] - drawn[1]) / 2, *drawn), size_px
    raise request.error(
        "its media do not fill the screen, and it does not say where they lay. Export again with the columns "
        "`Presented Media position` (`MediaPosX` and `MediaPosY` in Studio), or add --placement centre."
    )


def _geometry(export: Export, time: str, distances: list[str]) -> dict[str, Any]:
    """The screen's size follows from gaze given in both pixels and mm, and its distance from the eyes'."""
    gaze = [export.table.find(_gaze(eye, axis, unit)) for eye in _EYES for unit in (PX, _MM) for axis in "xy"]
    columns, found = [*gaze, *distances], dict[str, Any]()
    held, resolutions = np.empty((0, len(columns))), export.screen_px(None)
    for chunk in export.rows(time, *export.resolution, *columns):
        held = np.concatenate([held, np.column_stack(list(map(chunk.optional, columns)))])
        resolutions |= export.screen_px(chunk)
        if len(held) >= _GEOMETRY_SAMPLES:
            break
    eyes, distances_mm = held[:_GEOMETRY_SAMPLES, :8].reshape(-1, 4), held[:_GEOMETRY_SAMPLES, 8:]
    if resolutions:
        found["size_px"] = size_px = max(resolutions)
        if len(both := eyes[(eyes > 10).all(axis=1)]):
            mm_per_px = both[:, 2:].sum(axis=0) / both[:, :2].sum(axis=0)
            # Studio's millimetres run upwards from the bottom edge, so its pixels are taken to be square.
            found["size_mm"] = tuple(
                (np.multiply(size_px, mm_per_px[0] if export.studio else mm_per_px)).round().tolist()
            )
    if (measured := distances_mm > 150).any():
        found["distance_mm"] = round(float(np.median(distances_mm[measured])))
    return found
