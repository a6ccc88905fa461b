"""Messages as the Arrow tables of a study."""

import typing
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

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
    return pa.Table.from_pylist(rows, schema)


def fixation_table(readings: Iterable[Reading]) -> pa.Table:
    readings = list(readings)
    records = np.frombuffer(b"".join(reading.fixations.tobytes() for reading in readings), FIXATION)
    owner = np.repeat(np.arange(len(readings)), [len(reading.fixations) for reading in readings])
    table = pa.Table.from_pylist([reading.row for reading in readings], schema_of(_KEYS)).take(owner)
    for name in FIXATION.names or ():
        table = table.append_column(name, pa.array(records[name], from_pandas=True))  # NaN becomes null
    return table
