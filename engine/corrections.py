"""Which of a study's readings still count. Rows never change, so a corrected reading stays in its table."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from engine.study import read_table

if TYPE_CHECKING:
    import pyarrow as pa


def counted_readings(study: Path | str, columns: Sequence[str] | None = None) -> "pa.Table":
    """The `readings` table without the rows that a later reading supersedes."""
    import pyarrow.compute as pc

    extra = [name for name in ("reading_id", "supersedes") if columns is not None and name not in columns]
    table = read_table(study, "readings", None if columns is None else [*columns, *extra])
    if len(table) and "supersedes" in table.column_names:
        table = table.filter(pc.invert(pc.is_in(table["reading_id"], pc.list_flatten(table["supersedes"]))))
    return table.select([name for name in table.column_names if name not in extra])
