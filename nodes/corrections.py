"""Marks the readings that a reader went back to correct."""

from collections.abc import Iterator
from typing import ClassVar

from engine.messages import Reading, Row
from engine.node import Columns, Node


class Corrections(Node):
    """One row for each superseded reading, so that a subscriber which has it already hears of it."""

    takes = (Reading,)
    emits = (Row,)
    tables: ClassVar[dict[str, Columns]] = {
        "correction": dict.fromkeys(("reading_id", "superseded_by", "session_id", "reader_id", "image_id"), str)
        | {"t_s": float}
    }

    def process(self, message: Reading) -> Iterator[Row]:
        row = message.row
        later = {key: row[key] for key in ("session_id", "reader_id", "image_id")} | {"t_s": row["end_s"]}
        for earlier in row["supersedes"] or ():
            yield Row("correction", {"reading_id": earlier, "superseded_by": row["reading_id"], **later})
