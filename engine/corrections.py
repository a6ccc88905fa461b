"""Which of a study's rows count. Rows never change, so a corrected reading stays in its table."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from engine.runtime.recovery import open_study

if TYPE_CHECKING:  # a live run starts sooner without it
    import pyarrow as pa

NOT_REAL = ("simulated", "mouse")


def counted_readings(study: Path | str, columns: Sequence[str] | None = None) -> "pa.Table":
    """The `readings` table without practice, and without the rows that a later reading supersedes.

    Each image has one id in it, whatever it was called when it was read.
    """
    return _counted(Path(study), "readings", columns)


def counted_cases(study: Path | str, columns: Sequence[str] | None = None) -> "pa.Table":
    """The same for the `cases` table."""
    return _counted(Path(study), "cases", columns)


def _counted(study: Path, table: str, columns: Sequence[str] | None) -> "pa.Table":
    from engine.study import queries

    open_study(study)
    return queries.counted(study, table, columns)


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
