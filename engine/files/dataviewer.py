"""EyeLink Data Viewer's fixation and sample reports: milliseconds, screen pixels, and `.` where it has no value."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.files.fixations import Rows, durations, fixation_recording, from_screen, image_sizes, mostly_shares
from engine.files.recording import Recording, Request
from engine.files.sample_table import SampleColumns, table_pieces
from engine.files.samples import find_measured, sample_recording
from engine.files.shown import IMAGE_ENDING, naming_variable
from engine.files.table import Chunk, Table

_NO_VALUE = r"\.|UNDEFINED(null)?"
_READER = "reader_id", "recording_session_label", "data_file"
_TRIAL = "trial_index", "trial_label", "trial_index_"


def is_fixations(table: Table) -> bool:
    return bool(table.find("current_fix_(x|y|duration)"))


def read_fixations(request: Request, table: Table) -> Recording:
    """GazeMedSeg keeps these names for positions in 0-1 of the image."""
    image = _prepare(request, table)
    x, y = table.need("CURRENT_FIX_X"), table.need("CURRENT_FIX_Y")
    start, end = table.find("current_fix_start"), table.find("current_fix_end")
    duration = table.need("CURRENT_FIX_DURATION", *([end] if start and end else []))
    reader, trial, period = table.find(*_READER), table.find(*_TRIAL), table.find("ip_index", "ip_label")
    index, label = table.find("current_fix_index"), table.find("reader_label")
    width, height = table.find("image_width"), table.find("image_height")

    def to_shares(rows: Rows) -> Rows:
        if mostly_shares(rows.xy):
            return rows
        if width and not request.placement:
            raise request.error(
                "positions are pixels, but it is unclear whether of the screen or of the image. Divide them "
                "into 0-1 of the image, or say with --placement where images lay on the screen."
            )
        return from_screen(request, rows)

    def parts() -> Iterator[Rows]:
        last, restarts = np.full((1, 2), np.nan), np.zeros(1, np.int64)
        for chunk in table.chunks([image, reader, trial, period, x, y, duration, start, index, width, height, label]):
            chunk = chunk.where(~chunk.matches(duration, r"\."))  # a trial without fixations
            if not len(chunk):
                continue
            start_ms, trials = chunk.optional(start), chunk.ids(trial)
            if not trial:  # time and the fixations' numbers start again in each trial
                order = np.concatenate([last, np.column_stack([start_ms, chunk.optional(index)])])
                back = (np.diff(order, axis=0) < 0).any(axis=1) | ((order[1:, 1] == 1) & (order[:-1, 1] == 1))
                last, restarts = order[-1:], restarts[-1] + back.cumsum()
                trials = pa.array(restarts + 1).cast(pa.string())
            yield Rows(
                _names(chunk, image),
                chunk.ids(reader),
                pc.binary_join_element_wise(trials, chunk.ids(period), "\n") if period else trials,
                chunk.points(x, y)[:, 0],
                (durations(chunk, duration, start if duration == end else None)) / 1e3,
                start_ms / 1e3,
                image_sizes(chunk, width, height),
                chunk.answers(label),
            )

    return fixation_recording("EyeLink fixation report", request, parts(), to_shares)


def _names(chunk: Chunk, image: str | None) -> pa.Array:
    return pc.if_else(chunk.matches(image, _NO_VALUE), "", chunk.ids(image)) if image else chunk.ids(None)


def is_samples(table: Table) -> bool:
    return (
        table.has("timestamp")
        and bool(table.find("(left|right|average)_gaze_x"))
        and bool(table.find(*_READER, *_TRIAL))
    )


def read_samples(request: Request, table: Table) -> Recording:
    image = _prepare(request, table)
    eyes = [eye for eye in ("LEFT", "RIGHT") if table.has(f"{eye.lower()}_gaze_x")] or ["AVERAGE"]
    columns = SampleColumns(
        "timestamp",
        1e3,
        [table.need(f"{eye}_GAZE_{axis}") for eye in eyes for axis in "XY"],
        measured=find_measured(table, map(str.lower, eyes), pupil_au="{eye}_pupil_size"),
        image=image,
        no_image=_NO_VALUE,
        reader=table.find(*_READER),
        trial=table.find(*_TRIAL),
    )
    pieces = partial(table_pieces, request, table, columns)
    return sample_recording("EyeLink sample report", request, request.geometry(), pieces, table.text.progress)


def _prepare(request: Request, table: Table) -> str | None:
    """Sets the experiment's variables apart from Data Viewer's columns, and finds the one that names the image."""
    for i, name in enumerate(table.names):  # `Trial_Index_` is Experiment Builder's, and `TRIAL_INDEX` is not
        while table.keys[i] and table.keys.count(table.keys[i]) > 1 and not name.isupper():
            table.keys[i] += "_"
    if table.has("image_id"):
        return "image_id"
    variables: dict[str, list[str]] = {}
    for chunk in table.chunks(column for column in table.keys if table.keys.count(column) == 1):
        for column, cells in chunk.cells.items():
            named = chunk.matches(column, f".*{IMAGE_ENDING}")
            if named.any() and (named | chunk.matches(column, f"|{_NO_VALUE}")).mean() > 0.5:
                variables[column] = cells.filter(pa.array(named)).unique().to_pylist()
        break
    if table.has("image") and ("image" in variables or not variables):
        return "image"
    if image := naming_variable(request, variables):
        table.file_names.add(image)
        return image
    return table.find("(image|img|picture|pic|stimulus|stim)_?(name|file|filename)?")
