"""Tables with one row per fixation: the project's own, and EyeLink Data Viewer's fixation report."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.arrays import Floats, Ints
from engine.files.recording import UNIT_SUFFIX, Recording, Request, origin_of
from engine.files.samples import FILLS_SCREEN
from engine.files.table import Chunk, Table
from engine.messages import Look

MAX_FIXATIONS = 20_000_000  # rows of one reading may lie anywhere, so the table is held in memory
MAX_IMAGE_PX = 32_768


class Rows(NamedTuple):
    """Fixations. Those that agree in the three ids are one reading."""

    image_id: pa.Array
    reader_id: pa.Array
    trial: pa.Array
    xy: Floats  # (n, 2)
    duration_s: Floats
    start_s: Floats  # NaN where unknown
    size_px: Floats  # (n, 2); NaN where unknown
    label: Floats | None = None  # the reader's answer; NaN where unknown
    fixation_id: Floats | None = None  # shared by the pieces of one that a view change cut


_NUMBERS = dict(zip(Rows._fields[3:], ("2f8", "f8", "f8", "2f4", "f4", "f8"), strict=True))


def image_ids(chunk: Chunk, column: str) -> pa.Array:
    ids = chunk.ids(column)
    chunk.check(column, pc.utf8_length(ids).to_numpy() > 0, "but each fixation needs its image.")
    return ids


def durations(chunk: Chunk, column: str) -> Floats:
    values = chunk.numbers(column, required=True)
    chunk.check(column, values >= 0, "but a duration cannot be negative.")
    return values


def image_sizes(chunk: Chunk, width: str | None, height: str | None) -> Floats:
    sizes = np.stack([chunk.optional(width), chunk.optional(height)], axis=1)
    for column, side in zip((width, height), sizes.T, strict=True):
        if column:
            chunk.check(column, ~((side < 1) | (side > MAX_IMAGE_PX)), f"not 1 to {MAX_IMAGE_PX} pixels.")
    return sizes


def mostly_shares(xy: Floats) -> bool:
    """Whether positions are in 0-1, give or take fixations beside the image, and not in pixels or percent."""
    return bool((np.abs(xy) > 2).sum() <= np.isfinite(xy).sum() / 2)


def fixation_recording(
    name: str, request: Request, parts: Iterable[Rows], to_shares: Callable[[Floats], Floats] = lambda xy: xy
) -> Recording:
    """One `Look` per reading, in the order in which they first appear."""
    codes, rows = _gather(name, request, parts)
    xy = to_shares(rows.xy)
    if lost := int(np.isnan(xy).any(axis=1).sum()):
        request.note(f"Fixations that have no position in view earn no dwell: {lost}.")
    # Time orders a reading's rows if all of them have one; if not, the file does.
    timed = np.bincount(codes, np.isnan(rows.start_s)) == 0
    order = np.lexsort((np.where(timed[codes], rows.start_s, 0), codes))
    edges = np.append(0, np.bincount(codes).cumsum())
    first = order[edges[:-1]]
    if timed.any() and ((np.diff(rows.start_s[order]) == 0) & (np.diff(codes[order]) == 0)).any():
        request.note("Some fixations of one reading start together. Are rows doubled, or is `reader_id` missing?")
    if (median_s := np.median(rows.duration_s)) > 20:
        request.note(f"The median fixation lasts {median_s:g} s. Is the time unit right?")
    done = 0

    def looks() -> Iterator[Look]:
        nonlocal done
        ids = zip(rows.image_id.take(first).to_pylist(), rows.reader_id.take(first).to_pylist(), strict=True)
        sizes = np.nan_to_num(rows.size_px[first]).round().astype(int)
        labels = [np.nan] * len(first) if rows.label is None else rows.label[first].tolist()
        for i, (image_id, reader_id) in enumerate(ids):
            own, (width, height), done = order[edges[i] : edges[i + 1]], sizes[i].tolist(), i + 1
            starts, size = rows.start_s[own] if timed[i] else None, (width, height) if width and height else None
            label = int(labels[i]) if labels[i] >= 0 else None
            pieces = None if rows.fixation_id is None else rows.fixation_id[own]
            (x, y), duration_s = xy.take(own, axis=0).T.copy(), rows.duration_s[own]
            yield Look(image_id, x, y, duration_s, starts, reader_id or None, size, label, pieces)

    return Recording(name, None, request.notes, looks(), lambda: done / len(first))


def _gather(name: str, request: Request, parts: Iterable[Rows]) -> tuple[Ints, Rows]:
    """All rows, and for each the number of its reading."""
    coded, count = [], 0
    held = {field: bytearray() for field in _NUMBERS}  # which grow in place, where a list of parts would be copied
    for part in parts:
        coded.append([column.dictionary_encode() for column in part[:3]])
        for field, kind in _NUMBERS.items():
            if (values := getattr(part, field)) is not None:
                held[field] += values.astype(np.dtype(kind).base).tobytes()
        if (count := count + len(part.xy)) > MAX_FIXATIONS:
            raise request.error(f"it holds over {MAX_FIXATIONS:,} fixations. Split it by reader or image.")
    if not count:
        raise request.error(f"it is empty: it has no fixations (format: {name}).")
    ids = [pa.chunked_array(column).unify_dictionaries().combine_chunks() for column in zip(*coded, strict=True)]
    for column in ids[:2]:
        request.compare_ids(column.dictionary.to_pylist())
    codes = np.zeros(count, np.int64)
    for column in ids:
        pairs = codes * len(column.dictionary) + column.indices.to_numpy()
        codes = pa.array(pairs).dictionary_encode().indices.to_numpy().astype(np.int64)
    return codes, Rows._make([*ids, *(np.frombuffer(data, _NUMBERS[f]) if data else None for f, data in held.items())])


def is_plain(table: Table) -> bool:
    return not table.has("t_s", "x_px") and bool(
        table.find(f"duration{UNIT_SUFFIX}") and table.find("image_id", "x", "y")
    )


def read_plain(request: Request, table: Table) -> Recording:
    if table.has("x_px") and not table.has("x"):
        raise request.error("fixations need `x` and `y` in 0-1 of the image, not pixels.")
    image, x, y = table.need("image_id"), table.need("x"), table.need("y")
    duration, start = table.need("duration_s", f"duration{UNIT_SUFFIX}"), table.find(f"start{UNIT_SUFFIX}")
    reader, trial = table.find("reader_id"), table.find("reading_id")
    width, height = table.find("width_px"), table.find("height_px")
    duration_unit, start_unit = request.per_second(duration), request.per_second(start) if start else 1

    def to_shares(xy: Floats) -> Floats:
        if not mostly_shares(xy):
            raise request.error(
                f"`x` and `y` reach {np.nanmax(np.abs(xy)):g}, like pixels or percent, but must be 0-1 of the "
                "image. Divide them by its width and height."
            )
        return xy

    on_image, label, origin, slice_ = map(table.find, ("on_image", "reader_label", "origin", "slice"))
    number = table.find("fixation_id") if trial else None  # as in a study's own table
    origins: set[str] = set()

    def parts() -> Iterator[Rows]:
        for chunk in table.chunks(
            [image, reader, trial, x, y, duration, start, width, height, on_image, label, origin, slice_, number]
        ):
            xy = chunk.points(x, y)[:, 0]
            if on_image:  # gaze outside the viewport has a position on the image, but saw none of it
                xy[chunk.matches(on_image, "false|0") & ((xy >= 0) & (xy <= 1)).all(axis=1)] = np.nan
            origins.update(chunk.ids(origin).unique().to_pylist())
            if slice_ and not chunk.matches(slice_, "|0").all():
                request.note("Its `slice` column is not used, so masks of stacks would lie on the first slice.")
            answers = chunk.optional(label)
            if label:
                chunk.check(label, np.isin(answers, (0, 1)) | np.isnan(answers), "but must be 0, 1 or empty.")
            yield Rows(
                image_ids(chunk, image),
                chunk.ids(reader),
                chunk.ids(trial),
                xy,
                durations(chunk, duration) / duration_unit,
                chunk.optional(start) / start_unit,
                image_sizes(chunk, width, height),
                answers,
                chunk.numbers(number) if number else None,
            )

    recording = fixation_recording("plain fixations", request, parts(), to_shares)
    return replace(recording, origin=origin_of(*origins))


def is_report(table: Table) -> bool:
    return bool(table.find("current_fix_(x|y|duration)"))


def read_report(request: Request, table: Table) -> Recording:
    """Data Viewer writes screen pixels and milliseconds. GazeMedSeg keeps its names for 0-1 of the image."""
    x, y, duration = (table.need(f"CURRENT_FIX_{name}") for name in ("X", "Y", "DURATION"))
    start, reader = table.find("current_fix_start"), table.find("reader_id", "recording_session_label")
    image = table.find("image_id", "image", "(image|img|picture|pic|stimulus|stim)_?(name|file|filename)?")
    trial = table.find("trial_index", "trial_label")
    width, height = table.find("image_width"), table.find("image_height")
    if not image:
        request.note("No column is called `image_id` or `image`, so readings are named after file and trial.")

    def names(chunk: Chunk) -> pa.Array:
        if image:
            return image_ids(chunk, image)
        return pc.binary_join_element_wise(request.stem, chunk.ids(trial), "-" if trial else "")

    def to_shares(xy: Floats) -> Floats:
        if mostly_shares(xy):
            return xy
        if width:
            raise request.error(
                "positions are pixels, but it is unclear whether of the screen or of the image. Divide them "
                "into 0-1 of the image, or remove IMAGE_WIDTH and IMAGE_HEIGHT if images filled the screen."
            )
        request.note(FILLS_SCREEN)
        return xy / np.array(request.geometry().size_px, np.float64)

    parts = (
        Rows(
            names(chunk),
            chunk.ids(reader),
            chunk.ids(trial),
            chunk.points(x, y)[:, 0],
            durations(chunk, duration) / 1e3,
            chunk.optional(start) / 1e3,
            image_sizes(chunk, width, height),
        )
        for chunk in table.chunks([image, reader, trial, x, y, duration, start, width, height])
    )
    return fixation_recording("EyeLink fixation report", request, parts, to_shares)
