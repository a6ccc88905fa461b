"""Messages as the Arrow tables of a study."""

import typing
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine import study as layout
from engine.errors import UserError
from engine.graph import Graph
from engine.messages import FIXATION, Reading
from engine.node import Columns
from engine.session import analysis_nodes

_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_KEYS = {"reading_id": str, "image_id": str, "slice": int}


def schema_of(columns: Columns) -> pa.Schema:
    return pa.schema(
        (name, _TYPES.get(kind) or pa.list_(_TYPES[typing.get_args(kind)[0]])) for name, kind in columns.items()
    )


def schemas(graph: Graph) -> dict[str, pa.Schema]:
    """The tables that a graph fills, by name."""
    nodes = [graph.node_class(name) for name in analysis_nodes(graph)]
    columns = {name: kind for node in nodes for name, kind in node.columns.items()}
    own = {f"{topic}s": schema_of(kinds) for node in nodes for topic, kinds in node.tables.items()}
    return {"fixations": fixation_table([]).schema, "readings": schema_of(columns), **own}


def row_table(rows: Sequence[dict[str, Any]], schema: pa.Schema) -> pa.Table:
    if undeclared := rows and rows[0].keys() - set(schema.names):
        raise UserError(f"A node made the columns {sorted(undeclared)}. Declare them in its `columns`.")
    try:
        table = pa.Table.from_pylist(rows, schema)
    except (pa.ArrowException, OverflowError) as error:
        raise UserError("A value does not fit its column's type. Check what your own nodes emit.") from error
    if "session_id" in schema.names and "reading_id" in schema.names and table["reading_id"].null_count:
        raise UserError("A reading has lost its columns. In your own nodes, add to it with `with_columns`.")
    return table


def fixation_table(readings: Iterable[Reading]) -> pa.Table:
    readings = list(readings)
    records = np.frombuffer(b"".join(reading.fixations.tobytes() for reading in readings), FIXATION)
    owner = np.repeat(np.arange(len(readings)), [len(reading.fixations) for reading in readings])
    table = pa.Table.from_pylist([reading.row for reading in readings], schema_of(_KEYS)).take(owner)
    for name in FIXATION.names or ():
        table = table.append_column(name, pa.array(records[name], from_pandas=True))  # NaN becomes null
    return table


def fixations_of(study: Path, readings: pa.Table, columns: Sequence[str]) -> pa.Table:
    """Those of these readings, with their `reading_id`. All of the table may not fit in memory."""
    parts = [fixation_table([]).select(["reading_id", *columns])]
    sessions = readings.group_by("session_id", use_threads=False).aggregate([("reading_id", "list")])
    for session_id, ids in zip(sessions["session_id"].to_pylist(), sessions["reading_id_list"], strict=True):
        for part in layout.pieces(layout.table_files(study, "fixations", session_id), parts[0].column_names):
            parts.append(part.filter(pc.is_in(part["reading_id"], ids.values)))
    return layout.joined(parts)
