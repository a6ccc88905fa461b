"""Which of a study's readings count. Rows never change, so a corrected reading stays in its table."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from engine import study as layout
from engine.pseudonyms import Pseudonyms

if TYPE_CHECKING:
    import pyarrow as pa

NOT_REAL = ("simulated", "mouse")


def counted_readings(
    study: Path | str, columns: Sequence[str] | None = None, files: list[Path] | None = None
) -> "pa.Table":
    """The `readings` table, or some sessions' `files` of it, without the rows that a later reading supersedes.

    An image to which two workstations gave a pseudonym each has the same one in all rows.
    """
    extra = [name for name in ("reading_id", "supersedes") if columns is not None and name not in columns]
    wanted = None if columns is None else [*columns, *extra]
    table = layout.read_table(study, "readings", wanted) if files is None else layout.read_files(files, wanted)
    if "supersedes" in table.column_names and table["supersedes"].null_count < len(table):
        import pyarrow.compute as pc

        table = table.filter(pc.invert(pc.is_in(table["reading_id"], pc.list_flatten(table["supersedes"]))))
    if "image_id" in table.column_names and len(layout.private_files(Path(study), "pseudonyms")) > 1:
        ids = map(Pseudonyms(Path(study)).usual_id, table["image_id"].to_pylist())
        table = table.set_column(table.column_names.index("image_id"), table.field("image_id"), [list(ids)])
    return table.select([name for name in table.column_names if name not in extra])


def kind_of(origin: str) -> str:
    """Readings of different kinds are never pooled."""
    return origin if origin in NOT_REAL else "real"


def with_kind(readings: "pa.Table") -> "pa.Table":
    import pyarrow as pa

    kinds = [kind_of(origin) for origin in readings["origin"].to_pylist()]
    return readings.append_column("kind", pa.array(kinds, pa.string()))


def most_real(readings: "pa.Table") -> "pa.Table":
    """The real readings if there are any, else those of one other kind; with a `kind` column."""
    import pyarrow.compute as pc

    readings = with_kind(readings)
    present = pc.unique(readings["kind"]).to_pylist()
    best = next((kind for kind in ("real", *NOT_REAL) if kind in present), "real")
    return readings.filter(pc.equal(readings["kind"], best))
