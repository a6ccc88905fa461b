"""The project's own sample table: `t_s,x_px,y_px`, and optionally `image_id` and `reader_id`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import msgspec
import numpy as np

from engine.arrays import Floats
from engine.files.recording import UNIT_SUFFIX, Recording, Request, origin_of
from engine.files.sample_table import SampleColumns, table_pieces
from engine.files.samples import Piece, faults_of, find_measured, is_event, sample_recording, viewer_events
from engine.files.table import Chunk, Table
from engine.messages import CHANNELS
from engine.screen import PIXELS, Screen, Unit, Units

TIME = ("t_s", f"(t|time|timestamp|time_stamp){UNIT_SUFFIX}")
POSITION = "((left|right)_)?[xy]_(px|normalized)"


def is_samples(table: Table) -> bool:
    return bool(table.find(POSITION) or (table.has("x", "y") and table.find(*TIME)))


def read_samples(request: Request, table: Table) -> Recording:
    if not table.find(POSITION):
        raise request.error(
            "the columns `x` and `y` name no unit or origin. Samples need `x_px` and `y_px`, in screen pixels "
            "from the top left, or `x_normalized` and `y_normalized`, in 0-1 of the screen. Rename them, or give "
            "each column's role, as in --column t_s=time --column x_px=x --column y_px=y. A table of fixations "
            "needs `image_id` and `duration_s`."
        )
    time, screen = table.need("t_s", *TIME), request.geometry(**_exported_screen(request))
    per_second = request.per_second(time)
    unit: Unit = "px" if table.find("((left|right)_)?[xy]_px") else "normalized"
    eyes = [eye for eye in ("left_", "right_") if table.has(f"{eye}x_{unit}", f"{eye}y_{unit}")]
    eyes = eyes if len(eyes) == 2 or (eyes and not table.has(f"x_{unit}")) else [""]
    sent = viewer_events(table, time, "event", per_second) if table.has("event") else []
    fault, origin = "fault" if table.has("fault", "fault_s") else None, table.find("origin")
    origins: set[str] = set()

    def samples(chunk: Chunk) -> Chunk:
        origins.update(map(origin_of, chunk.cells[origin].drop_null().unique().to_pylist()) if origin else ())
        if len(origins) > 1:
            raise request.error("its rows differ in `origin`, which a recording has only one of. Split it by that.")
        chunk = chunk.where(~is_event(chunk, "event")) if sent else chunk
        return chunk.where(chunk.matches(fault, "")) if fault else chunk

    # Events say where each image lay, which the id columns cannot.
    image, reader, trial = (None if sent else table.find(name) for name in ("image_id", "reader_id", "reading_id"))
    columns = SampleColumns(
        time,
        per_second,
        [table.need(f"{eye}{axis}_{unit}") for eye in eyes for axis in "xy"],
        PIXELS if (unit, request.origin) == ("px", "top_left") else Units(unit, request.origin, screen.size_px),
        [table.find(f"{eye}valid", "valid") if request.columns else None for eye in eyes],
        find_measured(table, ("left_", "right_"), **{name: "({eye})?" + name for name in CHANNELS}),
        image=image,
        reader=reader,
        trial=trial,
        others=["event" if sent else None, fault, origin],
        samples=samples,
    )
    # This format's images fill the screen, unless the user says otherwise. What another's did is not known.
    rect_px = None if request.placement or request.columns else (0, 0, *screen.size_px)

    def pieces() -> Iterator[Piece]:
        in_pixels = unit != "px"
        for piece in table_pieces(request, table, columns):
            in_pixels = in_pixels or _in_pixels(request, piece.gaze.eyes)
            image_id = piece.shown.image_id or ("" if image or sent else request.stem)
            yield piece._replace(shown=piece.shown._replace(image_id=image_id, rect_px=rect_px))

    recording = sample_recording("plain samples", request, screen, pieces, table.text.progress, sent)
    if fault:
        chunks = (chunk.where(~chunk.matches(fault, "")) for chunk in table.chunks([time, fault, "fault_s"]))
        faults = (each for chunk in chunks for each in faults_of(chunk, time, "fault_s", fault, per_second))
        recording = replace(recording, messages=chain(faults, recording.messages))
    return replace(recording, origin=origin_of(*origins))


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
            "If they are, call them `x_normalized` and `y_normalized`."
        )
    return False
