"""Tobii Pro Lab's data export. Column names may end in a unit, as in `Gaze point X [DACS px]`, or not."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from engine.arrays import Floats
from engine.files.recording import UNIT_SUFFIX, Recording, Request
from engine.files.samples import FILLS_SCREEN, Piece, Shown, find_measured, measured_in, sample_recording
from engine.files.table import Chunk, Table, runs
from engine.messages import Gaze

_PX = "(_(dacs|rcs)?_?px)?"
_MM = "_(dacs|rcs)?_?mm"
_EYES = ("left", "right")
_GEOMETRY_SAMPLES = 20_000


def is_export(table: Table) -> bool:
    return bool(table.find(f"recording_timestamp{UNIT_SUFFIX}"))


def read_export(request: Request, table: Table) -> Recording:
    if table.find("gaze_point_3d_x.*", "gyro_x.*"):
        raise request.error("it comes from a head-worn tracker. Its positions are the scene camera's, not a screen's.")
    time, fine_time = table.need("Recording timestamp", "recording_timestamp_[mu]s"), None
    eyes = [eye for eye in _EYES if table.find(f"gaze_point_{eye}_x{_PX}")]
    prefixes = [f"{eye} " for eye in eyes] or [""]
    points = [
        table.need(f"Gaze point {eye}{axis}", f"gaze_point_{eye.replace(' ', '_')}{axis.lower()}{_PX}")
        for eye in prefixes
        for axis in "XY"
    ]
    validities = [table.find(f"validity_{eye}") for eye in eyes]
    media = table.find("presented_media_name", "presented_stimulus_name")
    names = [media, *map(table.find, ("participant_name", "recording_name", "presented_stimulus_name"))]
    sides = ("position_x", "position_y", "width", "height")
    places = [
        *(table.find(f"presented_media_{side}{_PX}") for side in sides),
        *(table.find(f"original_media_{side}{_PX}") for side in sides[2:]),
        *(table.find(f"recording_resolution_{side}{_PX}") for side in sides[2:]),
    ]
    screen = request.geometry(**_geometry(table, time, places[6:]))
    per_second = request.per_second(time) if time[-3:] in ("_ms", "_us") else _per_second(table, time)
    if per_second == 1e3:  # whole milliseconds are too coarse for velocities
        fine_time = table.find("eyetracker_timestamp(_us)?")
    distance = "eye_position_{eye}_z" + f"({_MM})?"
    measured = find_measured(table, _EYES, pupil_mm="pupil_diameter_{eye}(_mm)?", distance_mm=distance)

    def pieces() -> Iterator[Piece]:
        recording, offset_s = None, 0.0
        for chunk in _samples(
            table, time, fine_time, *points, *validities, *names, *places, *chain(*measured.values())
        ):
            t_s, eyes_px = chunk.numbers(time, required=True) / per_second, chunk.points(*points)
            fine_s = chunk.optional(fine_time) / 1e6
            for eye, validity in enumerate(validities):
                if validity:
                    eyes_px[chunk.matches(validity, "invalid"), eye] = np.nan
            ids, numbers = [chunk.ids(name) for name in names], [chunk.optional(place) for place in places]
            gaze = Gaze(t_s, eyes_px, measured_in(chunk, measured))
            for run in runs(len(chunk), *ids, *numbers):
                image_id, reader_id, *trial = (column[run.start].as_py() for column in ids)
                rect, size, resolution = np.split(np.array([column[run.start] for column in numbers]), [4, 6])
                if (np.abs(resolution - screen.size_px) > 0).any():
                    raise request.error("its recordings differ in screen resolution. Export one file for each.")
                if not np.isnan(fine_s[run]).any():
                    if recording != (reader_id, trial[0]):
                        recording, offset_s = (reader_id, trial[0]), t_s[run.start] - fine_s[run.start]
                    t_s[run] = fine_s[run] + offset_s
                if image_id in ("", "Eyetracker Calibration"):
                    shown = Shown("", reader_id, trial=trial[0])
                else:
                    known = None if np.isnan(size).any() else tuple(size)
                    shown = Shown(image_id, reader_id, _rect(request, rect, screen.size_px), known, trial)
                yield Piece(gaze.part(run), shown)

    return sample_recording("Tobii Pro Lab export", request, screen, pieces, table.text.progress)


def _samples(table: Table, *columns: str | None) -> Iterator[Chunk]:
    """Rows of the mouse, the keyboard and events are mixed in with the tracker's."""
    sensor, validity, event = table.find("sensor"), table.find("validity_(left|right)"), table.find("event")
    mouse = table.find("mouse_position_x.*")
    for chunk in table.chunks([sensor, validity, event, mouse, *columns]):
        if sensor:
            chunk = chunk.where(chunk.matches(sensor, "eye ?tracker"))
        elif validity:
            chunk = chunk.where(~chunk.matches(validity, ""))
        else:
            for column in filter(None, (event, mouse)):
                chunk = chunk.where(chunk.matches(column, ""))
        if len(chunk):
            yield chunk


def _rect(request: Request, rect: Floats, screen_px: tuple[int, int]) -> tuple[float, ...] | None:
    if not np.isnan(rect).any():
        return tuple(rect)
    if (np.abs(rect[2:] - screen_px) > 0).any():
        raise request.error(
            "its media do not fill the screen, and it does not say where they lay. Export again with the "
            "columns `Presented Media position`, `Presented Media width` and `Presented Media height`."
        )
    request.note(FILLS_SCREEN)
    return None


def _per_second(table: Table, time: str) -> float:
    """Pro Lab writes ms or µs. Trackers step by 0.8 to 33 ms, so only one of them can fit."""
    for chunk in _samples(table, time):
        if len(chunk) > 1:
            return 1e6 if np.median(np.diff(chunk.numbers(time, required=True))) > 200 else 1e3
    return 1e3


def _geometry(table: Table, time: str, resolution: list[str | None]) -> dict[str, Any]:
    """The screen's size follows from gaze given in both pixels and mm, and its distance from the eyes'."""
    columns = list(resolution)
    for eye in _EYES:
        columns += [table.find(f"gaze_point_{eye}_{axis}{unit}") for unit in (_PX, _MM) for axis in "xy"]
        columns.append(table.find(f"eye_position_{eye}_z({_MM})?"))
    held = np.empty((0, len(columns)))
    for chunk in _samples(table, time, *columns):
        held = np.concatenate([held, np.stack([chunk.optional(column) for column in columns], axis=1)])
        if len(held) >= _GEOMETRY_SAMPLES:
            break
    eyes = held[:_GEOMETRY_SAMPLES, 2:].reshape(-1, 5)
    found: dict[str, Any] = {}
    if len(held) and not np.isnan(held[0, :2]).any():
        found["size_px"] = tuple(held[0, :2].tolist())
        both = eyes[(eyes[:, :4] > 10).all(axis=1)]
        if len(both):
            size_mm = both[:, 2:4].sum(axis=0) / both[:, :2].sum(axis=0) * held[0, :2]
            found["size_mm"] = tuple(size_mm.round().tolist())
    if len(distances_mm := eyes[eyes[:, 4] > 0, 4]):
        found["distance_mm"] = round(float(np.median(distances_mm)))
    return found
