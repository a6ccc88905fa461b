"""Samples as experiment scripts save them: from Tobii's SDK, old and new, and from ETDQualitizer."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import pyarrow.compute as pc

from engine.arrays import Bools, Floats
from engine.files.recording import Recording, Request
from engine.files.samples import Piece, checked_shares, find_measured, measured_in, sample_recording
from engine.files.shown import Shown
from engine.files.table import Chunk, Table, runs
from engine.messages import Gaze
from engine.screen import Units

_EYES = ("left", "right")
_NUMBER = r"(?P<{}>[^,;\s)\]]+)"


def is_old_tobii(table: Table) -> bool:
    return bool(table.find("[lr]gazepos2dx"))


def read_old_tobii(request: Request, table: Table) -> Recording:
    """The Analytics SDK: validity runs from 0 (good) to 4 (lost), and above 1 the eye is uncertain."""
    eyes = [eye for eye in "LR" if table.has(f"{eye.lower()}gazepos2dx")]
    points = [table.need(f"{eye}GazePos2d{axis}") for eye in eyes for axis in "xy"]
    validities: list[str | None] = [table.need(f"{eye}Validity") for eye in eyes]
    time = table.need("Time", "timestamp", "reltimestamp")
    per_second = 1e3 if time == "reltimestamp" else 1e6

    def lost(chunk: Chunk, validity: str) -> Bools:
        return ~(chunk.numbers(validity) <= 1)

    sight = [f"{eye.lower()}{end}pos3d{axis}" for eye in eyes for end in ("eye", "gaze") for axis in "xyz"]
    pupils = find_measured(table, "lr", pupil_mm="{eye}pupildm")
    return _tobii("Tobii Analytics SDK dump", request, table, time, per_second, points, validities, lost, pupils, sight)


def is_new_tobii(table: Table) -> bool:
    return bool(table.find("(left|right)_gaze_point_on_display_area(_x)?"))


def read_new_tobii(request: Request, table: Table) -> Recording:
    """The Pro SDK, whose validity is 1 where the old one's was 0. A point is one cell, or two as in Titta."""
    points, validities, sight = [], [], []
    for eye in _EYES:
        point = f"{eye}_gaze_point_on_display_area"
        if table.find(f"{point}(_x)?"):
            points += [point] if table.has(point) else [f"{point}_x", table.need(f"{point}_y")]
            validities.append(table.find(f"{eye}_gaze_point_valid(ity)?"))
            for end in (f"{eye}_gaze_{end}_in_user_coordinate" for end in ("origin", "point")):
                axes = [table.find(f"{end}(s|_system)_{axis}") or "" for axis in "xyz"]
                sight += [f"{end}_system"] if table.has(f"{end}_system") else axes
    time = table.need("system_time_stamp", "device_time_stamp")

    def lost(chunk: Chunk, validity: str) -> Bools:
        return ~chunk.matches(validity, "1([.,]0*)?|true")

    pupils = find_measured(table, _EYES, pupil_mm="{eye}_pupil_diameter")
    return _tobii("Tobii Pro SDK dump", request, table, time, 1e6, points, validities, lost, pupils, sight)


def _tobii(
    name: str,
    request: Request,
    table: Table,
    time: str,
    per_second: float,
    points: list[str],
    validities: list[str | None],
    lost: Callable[[Chunk, str], Bools],
    pupils: dict[str, list[str]],
    sight: list[str],
) -> Recording:
    """`sight` has the columns of each eye's position and of the point that it looks at, in mm."""
    screen, sight = request.geometry(), sight if all(sight) and table.has(*sight) else []

    def pieces() -> Iterator[Piece]:
        for chunk in table.chunks([time, *points, *validities, *sight, *chain(*pupils.values())]):
            shares = np.stack([axis for point in points for axis in _axes(chunk, point)], axis=1)
            shares = shares.reshape(len(chunk), -1, 2)
            for eye, validity in enumerate(validities):
                if validity:
                    shares[lost(chunk, validity), eye] = np.nan
            t_s = chunk.numbers(time, required=True) / per_second
            channels = measured_in(chunk, pupils)
            if sight:
                ends = np.stack([axis for end in sight for axis in _axes(chunk, end)], axis=1).reshape(
                    len(t_s), -1, 2, 3
                )
                channels["distance_mm"] = np.linalg.norm(ends[:, :, 0] - ends[:, :, 1], axis=-1)
            yield Piece(
                Gaze(t_s, checked_shares(request, shares), channels, Units("normalized", "top_left", screen.size_px)),
                Shown(),
            )

    return sample_recording(name, request, screen, pieces, table.text.progress)


def _axes(chunk: Chunk, column: str) -> list[Floats]:
    """A whole point may be one cell, as Python writes it: (0.5, 0.25)."""
    if not (axes := "xy" if column.endswith("area") else "xyz" if column.endswith("system") else ""):
        return [chunk.numbers(column)]
    point = r"^\s*[(\[]?\s*" + r"[,;\s]+".join(map(_NUMBER.format, axes)) + r"\s*[)\]]?\s*$"
    chunk.check(column, chunk.matches(column, f"{point}|none|nan|"), f"not a point such as ({', '.join(axes)}).")
    numbers = pc.extract_regex(chunk.cells[column], point)
    return [chunk.holding({column: pc.struct_field(numbers, axis)}).numbers(column) for axis in axes]


def is_validation(table: Table) -> bool:
    return table.has("target_id", "tar_x", "tar_y")


def read_validation(request: Request, table: Table) -> Recording:
    """ETDQualitizer: milliseconds, and pixels right of and below the screen's centre."""
    eyes = [eye for eye in _EYES if table.has(f"{eye}_x")] or ["left"]
    time, points = table.need("timestamp"), [table.need(f"{eye}_{axis}") for eye in eyes for axis in "xy"]
    screen = request.geometry()
    units = Units("px", "centre_y_down", screen.size_px)

    def pieces() -> Iterator[Piece]:
        for chunk in table.chunks([time, *points, "target_id", "tar_x", "tar_y"]):
            gaze = Gaze(chunk.numbers(time, required=True) / 1e3, chunk.points(*points), {}, units)
            targets_px = units.to_px(chunk.points("tar_x", "tar_y")[:, 0])
            targets_px[~(chunk.numbers("target_id") >= 0)] = np.nan
            for run in runs(len(chunk), *targets_px.T):
                x_px, y_px = targets_px[run.start].tolist()
                target_px = None if np.isnan(x_px + y_px) else (x_px, y_px)
                yield Piece(gaze.part(run), Shown(request.stem, rect_px=(0, 0, *screen.size_px)), target_px)

    return sample_recording("ETDQualitizer validation", request, screen, pieces, table.text.progress)
