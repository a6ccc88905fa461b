"""Tables with one row per sample. A format says which columns hold what, and this reads them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa

from engine.files.recording import Request
from engine.files.samples import Piece, checked_shares, measured_in
from engine.files.shown import Shown, unnamed
from engine.files.table import Chunk, Table, runs
from engine.messages import Gaze
from engine.screen import PIXELS, Units

Cues = list[tuple[int, str]]  # from each line on, the image that is shown; empty for none


@dataclass
class SampleColumns:
    time: str
    per_second: float
    points: list[str]  # x and y of each eye
    units: Units = PIXELS
    validities: Sequence[str | None] = ()  # for each eye; 0, false or invalid where it is lost
    measured: dict[str, list[str]] = field(default_factory=dict)
    image: str | None = None
    no_image: str = ""  # the pattern of names that stand for an empty screen
    cues: Cues | None = None  # in place of `image`
    reader: str | None = None
    reader_id: str = ""  # in place of `reader`
    trial: str | None = None
    others: Sequence[str | None] = ()  # those that `samples` needs
    samples: Callable[[Chunk], Chunk] = lambda chunk: chunk  # leaves out the rows that are none


def cued(cues: Cues, chunk: Chunk) -> pa.Array:
    lines, names = zip((0, ""), *cues, strict=True)
    return pa.array(names).take(np.searchsorted(lines, chunk.lines, side="right") - 1)


def table_pieces(request: Request, table: Table, columns: SampleColumns) -> Iterator[Piece]:
    numeric = [columns.time, *columns.points, *chain(*columns.measured.values())]
    label = table.find("reader_label")
    texts = [columns.image, columns.reader, columns.trial, label, *columns.validities, *columns.others]
    for chunk in map(columns.samples, table.chunks([*numeric, *texts], numeric)):
        if not len(chunk):
            continue
        t_s, eyes = chunk.numbers(columns.time, required=True) / columns.per_second, chunk.points(*columns.points)
        for eye, validity in enumerate(columns.validities):
            if validity:
                eyes[chunk.matches(validity, "0([.,]0*)?|false|invalid|no|"), eye] = np.nan
        if columns.units.unit == "normalized":
            checked_shares(request, eyes)
        gaze = Gaze(t_s, eyes, measured_in(chunk, columns.measured), columns.units)
        ids = {column: chunk.ids(column) for column in (columns.image, columns.reader, columns.trial) if column}
        if columns.cues is not None:
            ids["cue"] = cued(columns.cues, chunk)
        answers = chunk.answers(label) if label else np.empty(0)
        for run in runs(len(chunk), *ids.values()):
            own: dict[str | None, str] = {column: cells[run.start].as_py() for column, cells in ids.items()}
            reader_id, trial = own.get(columns.reader, columns.reader_id), own.get(columns.trial, "")
            image_id = own.get("cue", own.get(columns.image, unnamed(request, reader_id, trial) if trial else ""))
            shown = Shown("" if re.fullmatch(columns.no_image, image_id) else image_id, reader_id, trial=trial)
            yield Piece(gaze.part(run), shown, labels=frozenset(answers[run][answers[run] >= 0].astype(int).tolist()))
