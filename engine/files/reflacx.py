"""REFLACX (Bigolin Lanfredi et al. 2022): `main_data/<id>/fixations.csv`, in pixels of the image."""

from collections.abc import Iterator

import numpy as np

from engine.arrays import Floats
from engine.files.fixations import Rows, fixation_recording, image_sizes
from engine.files.recording import Recording, Request
from engine.files.table import Chunk, Table, table_with

_SHOWN = [f"{side}_shown_from_image" for side in ("xmin", "ymin", "xmax", "ymax")]


def is_fixations(table: Table) -> bool:
    return table.has("timestamp_start_fixation")


def read_fixations(request: Request, table: Table) -> Recording:
    names = ("timestamp_start_fixation", "timestamp_end_fixation", "x_position", "y_position")
    start, end, x, y = map(table.need, names)
    shown = _SHOWN if table.has(*_SHOWN) else []

    def parts() -> Iterator[Rows]:
        image = _in_metadata(request)
        for chunk in table.chunks([start, end, x, y, *shown]):
            image_id, size_px = image = image or _at_first_view(request, chunk, shown)
            start_s, end_s = chunk.numbers(start, required=True), chunk.numbers(end, required=True)
            chunk.check(end, end_s >= start_s, "which is before the fixation's start.")
            xy_px = chunk.points(x, y)[:, 0]
            if shown:  # gaze beside a zoomed view has a position on the image, but saw none of it
                low, high = chunk.points(*shown).transpose(1, 0, 2)
                inside = ((xy_px >= 0) & (xy_px <= size_px)).all(axis=1)
                xy_px[inside & ((xy_px < low) | (xy_px > high)).any(axis=1)] = np.nan
            ids, sizes_px = chunk.ids(None, image_id), np.broadcast_to(size_px, xy_px.shape)
            yield Rows(ids, chunk.ids(None), ids, xy_px / size_px, end_s - start_s, start_s, sizes_px)

    return fixation_recording("REFLACX fixations", request, parts())


def _in_metadata(request: Request) -> tuple[str, Floats] | None:
    """The image's id and size. The file's folder is named after the reading."""
    folder = request.path.absolute().parent
    for path in (path for place in (folder, *folder.parents[:2]) for path in place.glob("metadata_phase_*.csv")):
        table = table_with(path, "id", "dicom_id", "image_size_x", "image_size_y")
        for chunk in table.chunks(["id", "dicom_id", "image_size_x", "image_size_y"]):
            if len(row := chunk.where(chunk.ids("id").to_numpy(zero_copy_only=False) == folder.name)):
                size_px = image_sizes(row, "image_size_x", "image_size_y")[0]
                row.check("image_size_x", ~np.isnan(size_px.sum(keepdims=True)), "or the height is missing.")
                return row.ids("dicom_id")[0].as_py() or folder.name, size_px
    return None


def _at_first_view(request: Request, chunk: Chunk, shown: list[str]) -> tuple[str, Floats]:
    """A reading starts with the whole image in view."""
    if shown:
        low, high = chunk.points(*shown[:2])[:, 0], image_sizes(chunk, *shown[2:])
        if (low[0] == 0).all() and (high[0] > 0).all() and not (high > high[0]).any():
            request.note("No metadata_phase_*.csv lists it: its first view gives the image's size, its folder the id.")
            return request.path.absolute().parent.name if request.stem == "fixations" else request.stem, high[0]
    raise request.error(
        "its positions are pixels of an image of unknown size. Keep REFLACX's layout: <id>/fixations.csv "
        "beside the metadata_phase_*.csv that lists the id."
    )
