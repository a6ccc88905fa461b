"""Tobii exports that hold Tobii's own fixations, but no gaze."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from engine.arrays import Floats
from engine.files.fixations import Rows, durations, fixation_recording, on_image
from engine.files.recording import Recording, Request
from engine.files.shown import Shown, placed
from engine.files.table import Table, runs
from engine.files.tobii import CALIBRATION, NO_MEDIA, PX, Export, media_place, spelled

_DURATION = spelled("(gaze event|eye movement event|fixation) duration(_ms)?")
_ON_SCREEN, _ON_MEDIA = "fixation_point_{}" + PX, "(mappedfixationpoint{0}|fixationpoint{0}_mcspx)"


def is_export(table: Table) -> bool:
    gaze = table.find(spelled(f"gaze point (left|right)? x (left|right)?({PX}|_mcspx)"))
    return not gaze and bool(table.find(_DURATION) and table.find(_ON_SCREEN.format("x"), _ON_MEDIA.format("x")))


def read_export(request: Request, table: Table) -> Recording:
    """A fixation is repeated in the row of each of its samples, unless the export has one row for each."""
    export, on_media = Export(request, table), not table.find(_ON_SCREEN.format("x"))
    x, y = (table.need(f"Fixation point {a}", (_ON_MEDIA if on_media else _ON_SCREEN).format(a.lower())) for a in "XY")
    duration = table.need("Gaze event duration", _DURATION)
    index = export.find("fixationindex", "eye movement type index")
    per_second = export.per_second(export.time) if export.time else 1

    def shares(xy_px: Floats, image_id: str, place: Floats, screens: set[tuple[float, ...]]) -> Floats:
        if on_media and place[2:4].min() > 0:
            return on_image(xy_px, (0, 0, *place[2:4]))
        if not on_media and place[2:4].min() > 0 and not np.isnan(place[:2]).any():
            return on_image(xy_px, tuple(place[:4]))
        screen_px = request.screen_px(max(screens, default=None))
        shown = Shown(image_id, "", *media_place(request, place, screen_px, on_media))
        left, top, *sides = placed(request, screen_px, shown).rect_px or ()
        return on_image(xy_px, (0, 0, *sides) if on_media else (left, top, *sides))

    def parts() -> Iterator[Rows]:
        named = any(export.cues) or export.media or export.stimulus
        look, looks, last = None, 0, None
        for chunk in export.rows(*export.columns, *export.resolution, x, y, duration, index):
            ids, places = export.ids(chunk), np.column_stack(list(map(chunk.optional, export.rect + export.size)))
            values = np.column_stack(
                [chunk.numbers(x), chunk.numbers(y), chunk.numbers(duration), chunk.optional(index)]
            )
            for run in runs(len(chunk), *ids):
                image_id, reader_id, *_ = own = [column[run.start].as_py() for column in ids]
                if own != look:
                    look, looks, last = own, looks + 1, None
                rows = run.start + np.flatnonzero(~np.isnan(values[run, 0]))
                if not len(rows) or (image_id in NO_MEDIA if named else image_id == CALIBRATION):
                    continue
                known = np.nan_to_num(values[rows])
                new = np.append(last != known[0].tolist(), np.diff(known, axis=0).any(axis=1))
                last, kept = known[-1].tolist(), chunk.where(np.isin(np.arange(len(chunk)), rows[new]))
                yield Rows.of(
                    *(pa.repeat(text, len(kept)) for text in (image_id, reader_id, str(looks))),
                    xy=shares(values[rows[new], :2], image_id, places[run.start], export.screen_px(chunk)),
                    duration_s=durations(kept, duration) / 1e3,
                    start_s=kept.optional(export.time) / per_second,
                )

    return fixation_recording("Tobii fixations", request, parts())
