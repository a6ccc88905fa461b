"""The project's own sample table: `t_s,x_px,y_px`, and optionally `image_id` and `reader_id`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import msgspec
import numpy as np

from engine.arrays import Floats
from engine.files.recording import UNIT_SUFFIX, Recording, Request, origin_of
from engine.files.samples import (
    Piece,
    Shown,
    faults_of,
    find_measured,
    is_event,
    measured_in,
    sample_recording,
    viewer_events,
)
from engine.files.table import Table, runs
from engine.messages import CHANNELS, Gaze
from engine.screen import Screen

TIME = ("t_s", f"(t|time|timestamp|time_stamp){UNIT_SUFFIX}")
_BOTH_EYES = ("left_x_px", "left_y_px", "right_x_px", "right_y_px")


def is_samples(table: Table) -> bool:
    return bool(table.find("(left_)?[xy]_px") or (table.has("x", "y") and table.find(*TIME)))


def read_samples(request: Request, table: Table) -> Recording:
    if not table.find("(left_)?[xy]_px"):
        raise request.error(
            "the columns `x` and `y` name no unit or origin. Samples need `x_px` and `y_px`, in screen "
            "pixels from the top left; a table of fixations needs `image_id` and `duration_s`."
        )
    time, points = table.need("t_s", *TIME), list(_BOTH_EYES)
    if not table.has(*points):
        points = [table.need("x_px"), table.need("y_px")]
    per_second, screen = request.per_second(time), request.geometry(**_exported_screen(request))
    sent = viewer_events(table, time, "event", per_second) if table.has("event") else []
    # Events say where each image lay, which the two id columns cannot.
    image, reader = (None, None) if sent else (table.find("image_id"), table.find("reader_id"))
    fault = "fault" if table.has("fault", "fault_s") else None
    measured = find_measured(table, ("left_", "right_"), **{name: "({eye})?" + name for name in CHANNELS})
    numeric = [time, *points, *chain(*measured.values())]

    def pieces() -> Iterator[Piece]:
        in_pixels = False
        for chunk in table.chunks([*numeric, image, reader, "event" if sent else None, fault], numeric):
            chunk = chunk.where(~is_event(chunk, "event")) if sent else chunk
            chunk = chunk.where(chunk.matches(fault, "")) if fault else chunk
            if not len(chunk):
                continue
            t_s, eyes_px = chunk.numbers(time, required=True) / per_second, chunk.points(*points)
            in_pixels = in_pixels or _in_pixels(request, eyes_px)
            gaze = Gaze(t_s, eyes_px, measured_in(chunk, measured))
            if not image and not reader:
                yield Piece(gaze, Shown("" if sent else request.stem))
                continue
            images, readers = chunk.ids(image, request.stem), chunk.ids(reader)
            for run in runs(len(chunk), images, readers):
                shown = Shown(images[run.start].as_py(), readers[run.start].as_py())
                yield Piece(gaze.part(run), shown)

    recording = sample_recording("plain samples", request, screen, pieces, table.text.progress, sent)
    if fault:
        chunks = (chunk.where(~chunk.matches(fault, "")) for chunk in table.chunks([time, fault, "fault_s"]))
        faults = (each for chunk in chunks for each in faults_of(chunk, time, "fault_s", fault, per_second))
        recording = replace(recording, messages=chain(faults, recording.messages))
    if table.has("origin"):
        for chunk in table.chunks(["origin"]):
            return replace(recording, origin=origin_of(*chunk.cells["origin"].unique().to_pylist()))
    return recording


def _exported_screen(request: Request) -> dict[str, object]:
    """`engine export` puts each session's screen beside its samples."""
    path = request.path.with_name(f"{request.stem}.screen.json")
    try:
        return msgspec.structs.asdict(msgspec.json.decode(path.read_bytes(), type=Screen)) if path.is_file() else {}
    except msgspec.DecodeError as error:
        raise request.error(f"{path.name} describes no screen ({error}). Correct or remove it.") from None


def _in_pixels(request: Request, eyes_px: Floats) -> bool:
    """False while there is too little gaze to tell."""
    sizes = np.abs(eyes_px[np.isfinite(eyes_px) & (eyes_px != 0)])
    if (sizes > 2).sum() > 0.05 * len(sizes):
        return True
    if (sizes % 1 > 0).sum() >= 4:
        raise request.error(
            "`x_px` and `y_px` lie between 0 and 1, like shares of the screen. "
            "Multiply them by the screen's width and height in pixels."
        )
    return False
