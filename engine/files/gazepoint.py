"""Gazepoint's CSV exports, and the data set of Karargyris et al. (2021) that is made of them."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from engine.arrays import Floats
from engine.files.fixations import Rows, durations, fixation_recording, from_screen, image_ids
from engine.files.recording import Recording, Request
from engine.files.samples import Piece, checked_shares, find_measured, measured_in, sample_recording
from engine.files.shown import Shown
from engine.files.table import Chunk, Table, runs, table_with
from engine.messages import Gaze
from engine.screen import Units

_TIME = r"time(_\d.*|_in_secs)?"  # TIME(2026/02/20 01:26:38.946)
_KARARGYRIS_SCREEN_PX = np.array([1920, 1080])


def is_export(table: Table) -> bool:
    return bool(table.find("[bf]pogx"))


def read_export(request: Request, table: Table) -> Recording:
    if table.has("dicom_id"):
        return _read_karargyris(request, table)
    media, media_id = table.find("image_id", "media_name", "media_id"), table.find("media_id")
    if _one_row_per_fixation(table):
        return fixation_recording(
            "Gazepoint fixations",
            request,
            _fixations(request, table, media),
            partial(from_screen, request, in_shares=True),
        )
    # The "best" point is raw gaze; FPOG has passed Gazepoint's own fixation filter.
    point = "BPOG" if table.has("bpogx") else "FPOG"
    if point == "FPOG":
        request.note("It has no BPOGX, so gaze is FPOGX, which Gazepoint has already filtered into fixations.")
    time, x, y = table.need("TIME", _TIME), table.need(f"{point}X"), table.need(f"{point}Y")
    valid, screen = table.find(f"{point.lower()}v"), request.geometry()
    units = Units("normalized", "top_left", screen.size_px)
    measured = find_measured(table, "lr", pupil_mm="{eye}pmm", pupil_au="{eye}pd")

    def pieces() -> Iterator[Piece]:
        for chunk in table.chunks([time, x, y, valid, media, media_id, *chain(*measured.values())]):
            t_s, shares = chunk.numbers(time, required=True), chunk.points(x, y)
            shares[chunk.optional(valid) == 0] = np.nan
            gaze = Gaze(t_s, checked_shares(request, shares), measured_in(chunk, measured), units)
            names, trials = chunk.ids(media), chunk.ids(media_id)
            for run in runs(len(chunk), names, trials):
                shown = Shown(names[run.start].as_py(), trial=trials[run.start].as_py())
                yield Piece(gaze.part(run), shown)

    return sample_recording("Gazepoint samples", request, screen, pieces, table.text.progress)


def _one_row_per_fixation(table: Table) -> bool:
    """The fixation export has the header of the sample export, but its rows skip samples."""
    if not table.has("fpogid", "fpogd"):
        return False
    for chunk in table.chunks(["fpogid", "fpogd"]):
        return bool((np.diff(chunk.numbers("fpogid")) != 0).all() and (chunk.numbers("fpogd") > 0).all())
    return False


def _fixations(
    request: Request,
    table: Table,
    image: str | None,
    place: Callable[[Chunk], tuple[Chunk, Floats]] = lambda chunk: (
        chunk,
        chunk.points("fpogx", "fpogy")[:, 0],
    ),
) -> Iterator[Rows]:
    """A fixation may span many rows, over which its duration grows. The last one has it whole."""
    columns = [table.need(name) for name in ("FPOGX", "FPOGY", "FPOGD")]
    start, number, valid = table.find("fpogs"), table.find("fpogid"), table.find("fpogv")
    trial = table.find("session_id", "media_id")

    def rows(chunk: Chunk) -> Rows:
        chunk, xy = place(chunk)
        return Rows(
            image_ids(chunk, image) if image else chunk.ids(None, request.stem),
            chunk.ids(None),
            chunk.ids(trial),
            xy,
            durations(chunk, "fpogd"),
            chunk.optional(start),
            np.full((len(chunk), 2), np.nan),
        )

    held = None  # the last row so far, whose fixation may go on in the next chunk
    for chunk in table.chunks([*columns, image, start, number, valid, trial]):
        chunk = chunk.where(chunk.optional(valid) != 0).after(held)
        ends = np.full(len(chunk), not number)
        ends[[run.stop - 1 for run in runs(len(chunk), chunk.ids(image), chunk.optional(number))]] = True
        last = np.arange(len(chunk)) == len(chunk) - 1
        held = chunk.where(last)
        yield rows(chunk.where(ends & ~last))
    if held is not None:
        yield rows(held)


def _read_karargyris(request: Request, table: Table) -> Recording:
    """Each X-ray was shown between black margins, which the master sheet records."""
    path = request.path.with_name("master_sheet.csv")
    if not path.is_file():
        raise request.error(
            "its positions are on the screen, and only the data set's master_sheet.csv says where each image "
            "lay. Put that file in the same folder."
        )
    sheet = table_with(path, "dicom_id")
    sides = [sheet.need(f"image_{side}_pad", f"image_pad_{side}") for side in ("left", "top", "right", "bottom")]
    margins_px: dict[str, Floats] = {}
    for chunk in sheet.chunks(["dicom_id", *sides]):
        values = np.stack([chunk.numbers(side, required=True) for side in sides], axis=1)
        fits = (_KARARGYRIS_SCREEN_PX - values[:, :2] - values[:, 2:]).min(axis=1) >= 1
        chunk.check(sides[0], fits, "and this row's margins leave no room for an image.")
        margins_px.update(zip(chunk.ids("dicom_id").to_pylist(), values, strict=True))

    def place(chunk: Chunk) -> tuple[Chunk, Floats]:
        ids = chunk.ids("dicom_id").to_pylist()
        listed = np.array([image_id in margins_px for image_id in ids], bool)
        if not listed.all():
            request.note("Images that master_sheet.csv does not list, such as calibration screens, are left out.")
        margins = np.reshape([margins_px[image_id] for image_id in ids if image_id in margins_px], (-1, 4))
        chunk = chunk.where(listed)
        xy_px = chunk.points("fpogx", "fpogy")[:, 0] * _KARARGYRIS_SCREEN_PX
        return chunk, (xy_px - margins[:, :2]) / (_KARARGYRIS_SCREEN_PX - margins[:, :2] - margins[:, 2:])

    return fixation_recording("Karargyris et al. fixations", request, _fixations(request, table, "dicom_id", place))
