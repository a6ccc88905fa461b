"""A study as CSV files that are safe to open in a spreadsheet."""

import codecs
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from engine import study as studies
from engine.corrections import counted_readings
from engine.export.cells import escape
from engine.export.session import BLOCK_ROWS, Block, Session
from engine.messages import Event, Fault

# What `engine process` needs beside each fixation, to make the same readings of them again.
OF_READING = ("session_id", "reader_id", "width_px", "height_px", "reader_label", "origin")
SPREADSHEET_ROWS = 1_048_576
_NOTES = pa.schema({"t_s": pa.float64(), "event": pa.string(), "fault": pa.string(), "fault_s": pa.float64()})


def export_csv(study: Path, out: Path, track: Callable[[list[Path]], Iterable[Path]]) -> Iterator[str]:
    """Write the files, and yield notes for the user."""
    with_reading = _joiner(counted_readings(study, ["reading_id", "image_id", *OF_READING]).combine_chunks())
    lengths = []
    for folder in sorted(study.iterdir()):
        if folder.name == "private" or not (files := studies.table_files(study, folder.name)):
            continue
        schemas = {schema.serialize().to_pybytes(): schema for schema in map(_columns, files)}
        empty = studies.joined([schema.empty_table() for schema in schemas.values()])
        tables = _tables(files, empty.select([name for name in empty.column_names if name != "dwell_s"]), BLOCK_ROWS)
        if "reading_id" in empty.column_names and folder.name != "corrections":
            tables = map(with_reading, tables)
        lengths.append(write_csv(out / f"{folder.name}.csv", tables))
        if "dwell_s" in empty.column_names:
            grids = _tables(files, empty.select(["reading_id", "dwell_s"]), 1024)
            lengths.append(write_csv(out / "dwell.csv", map(_dwell, map(with_reading, grids))))
    for path in track(studies.journals(study)):
        if (session := Session(path)).eyes:
            (out / "samples").mkdir(exist_ok=True)
            lengths.append(write_csv(out / "samples" / f"{path.stem}.csv", _samples(session)))
            (out / "samples" / f"{path.stem}.screen.json").write_bytes(msgspec.json.encode(session.screen))
    if long := sum(length >= SPREADSHEET_ROWS for length in lengths):
        yield f"Files with more rows than a spreadsheet shows ({SPREADSHEET_ROWS:,}): {long}."


def write_csv(path: Path, tables: Iterable[pa.Table]) -> int:
    """Returns the number of rows."""
    rows = 0
    with path.open("xb") as file:
        file.write(codecs.BOM_UTF8)  # or Excel reads it in the local code page
        for i, table in enumerate(tables):
            safe = pa.table([_cells(c.combine_chunks()) for c in table.columns], [*map(escape, table.column_names)])
            pa.csv.write_csv(safe, file, pa.csv.WriteOptions(include_header=i == 0))
            rows += len(table)
    return rows


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_finite(column), column, None)
    if pa.types.is_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), " ")
    if pa.types.is_string(column.type):
        coded = column.dictionary_encode()
        return pa.array(map(escape, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)
    return column


def _columns(path: Path) -> pa.Schema:
    return pq.read_schema(path).remove_metadata()


def _tables(files: list[Path], empty: pa.Table, min_rows: int) -> Iterator[pa.Table]:
    """Pieces of a useful size with the columns of `empty`, however small the study's files are; at least one."""
    parts, rows = [empty], 0
    for part in studies.pieces(files, empty.column_names):
        parts.append(part)
        if (rows := rows + len(part)) >= min_rows:
            yield studies.joined(parts)
            parts, rows = [empty], 0
    yield studies.joined(parts)


def _joiner(readings: pa.Table) -> Callable[[pa.Table], pa.Table]:
    """Adds their readings' columns to rows. Those of a reading that is still open, or superseded, are left out."""
    numbers = {reading_id: number for number, reading_id in enumerate(readings["reading_id"].to_pylist())}

    def with_reading(table: pa.Table) -> pa.Table:
        ids = table["reading_id"].combine_chunks().dictionary_encode()
        places = pa.array(map(numbers.get, ids.dictionary.to_pylist()), pa.int64()).take(ids.indices)
        table, own = table.filter(places.is_valid()), readings.take(places.drop_null())
        columns = dict(zip(table.column_names, table.columns, strict=True))
        columns |= {name: own[name] for name in OF_READING if name not in columns}
        return pa.table(columns | ({"image_id": own["image_id"]} if "image_id" in columns else {}))

    return with_reading


def _dwell(readings: pa.Table) -> pa.Table:
    """One row for each cell that was looked at."""
    grids = readings["dwell_s"].combine_chunks()
    dwell_s, counts = grids.flatten().to_numpy(), grids.value_lengths().fill_null(0).to_numpy()
    looked = np.flatnonzero(dwell_s)
    owner = np.searchsorted(counts.cumsum(), looked, side="right")
    grid = np.sqrt(counts[owner]).astype(int)
    row, column = np.divmod(looked - (counts.cumsum() - counts)[owner], grid)
    own = readings.select(["reading_id", "origin"]).take(owner)
    cells = {"grid": grid, "row": row, "column": column, "dwell_s": dwell_s[looked]}
    return pa.table({"reading_id": own["reading_id"], **cells, "origin": own["origin"]})


def _samples(session: Session) -> Iterator[pa.Table]:
    """Samples, and between them a row for each event and fault, which map gaze to the image and flag it."""
    starts_s = np.array([shown.start_s for shown in session.shown])
    ends_s = np.array([*(shown.end_s for shown in session.shown), -math.inf])
    ids = {key: pa.array([getattr(s, key) for s in session.shown], pa.string()) for key in ("image_id", "reader_id")}
    for block in session.blocks():
        table = _interleave(block)
        t_s = table["t_s"].to_numpy()
        latest = np.searchsorted(starts_s, t_s, side="right") - 1
        places = pa.array(latest, mask=t_s >= ends_s[latest])
        for key, values in ids.items():
            table = table.add_column(table.column_names.index("event"), key, values.take(places))
        yield table.append_column("origin", pa.repeat(session.origin, len(table)))


def _interleave(block: Block) -> pa.Table:
    eyes = block.eyes_px
    seen = np.isfinite(eyes).all(axis=2, keepdims=True)
    with np.errstate(invalid="ignore"):
        mean = np.where(seen, eyes, 0).sum(axis=1) / seen.sum(axis=1)
    columns = {"t_s": block.t_s, "x_px": mean[:, 0], "y_px": mean[:, 1]}
    if eyes.shape[1] == 2:
        columns |= dict(zip(("left_x_px", "left_y_px", "right_x_px", "right_y_px"), eyes.reshape(-1, 4).T, strict=True))
    notes = pa.Table.from_pylist([_note_row(note) for note in block.notes], _NOTES)
    table = pa.concat_tables([pa.table(columns), notes], promote_options="default")
    places = np.searchsorted(np.maximum.accumulate(block.t_s), notes["t_s"])
    return table.take(np.insert(np.arange(len(eyes)), places, len(eyes) + np.arange(len(notes))))


def _note_row(note: Event | Fault) -> dict[str, object]:
    if isinstance(note, Event):
        return {"t_s": note.t_s, "event": note.text}
    return {"t_s": note.start_s, "fault": note.flag, "fault_s": note.end_s - note.start_s}
