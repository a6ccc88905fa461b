"""Reading the files of a study's tables."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from engine.errors import UserError
from engine.study import format1
from engine.study.disk import once_free
from engine.study.parquet import first_row, format_of
from engine.study.paths import session_of_file


def read_files(paths: Sequence[Path], columns: Sequence[str] | None = None) -> pa.Table:

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        parts = list(table_parts(paths, columns, pool.map))
    return concat_rows(parts or [pa.table({name: [] for name in columns or ()})])


def concat_rows(parts: Sequence[pa.Table]) -> pa.Table:

    try:
        return pa.concat_tables(parts, promote_options="permissive").replace_schema_metadata()
    except pa.ArrowTypeError as error:
        raise UserError(
            f"The study's sessions disagree on a column's type ({error}). Give them all one graph with "
            "`engine process STUDY --graph GRAPH --out NEW`."
        ) from error


def table_parts(
    paths: Sequence[Path], columns: Sequence[str] | None = None, each: Callable[..., Iterator[Any]] = map
) -> Iterator[pa.Table]:
    """The rows of each file in turn, with those of `columns` that it has."""

    def read(path: Path) -> tuple[Path, int, pa.Table] | None:
        try:
            with once_free(lambda: pq.ParquetFile(path, pre_buffer=False)) as file:
                if format_of(file) == 1:
                    return path, first_row(file), format1.read_file(path, file, columns)
                return path, first_row(file), file.read(columns, use_threads=False)
        except FileNotFoundError:  # of an import that has failed since
            return None
        except (pa.ArrowInvalid, OSError) as error:
            raise UserError(f"{path} cannot be read ({error}). If it is a copy, copy it again.") from error

    counts: Counter[str] = Counter()
    for path, start, rows in filter(None, each(read, paths)):
        if start < counts[session_id := session_of_file(path)]:
            raise UserError(
                f"{path} repeats rows: session {session_id} was copied here from two studies. "
                "Delete the files named after it, and copy them from one."
            )
        counts[session_id] = start + len(rows)
        yield rows
