"""A study folder: where things are, and reading its tables.

readings/, fixations/, ...   Parquet tables, in files named after their session
journals/SESSION.journal     raw input
open/SESSION/                exists until all of a session's rows are stored, and holds its processes' locks
cache/                       what only saves time, and may be deleted
private/                     paths to patient images; never exported
"""

import contextlib
import hashlib
import itertools
import json
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from engine.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq


def create(study: Path) -> None:
    if study.exists() and not study.is_dir():
        raise UserError(f"{study} is a file, and a study is a folder. Choose another name.")
    study.mkdir(mode=0o700, parents=True, exist_ok=True)
    for folder in "journals", "readings", "fixations", "open":
        (study / folder).mkdir(exist_ok=True)


def is_study(path: Path) -> bool:
    return (path / "readings").is_dir() or (path / "journals").is_dir()


def require(study: Path) -> None:
    """Every command that reads a study starts here, so that sessions which crashed are completed first."""
    if not is_study(study):
        raise UserError(
            f"{study} is not a study: it has no readings folder. `engine run` and `engine process` make one."
        )
    if any(study.glob("open/*")):
        from engine.recovery import recover

        recover(study)


def journal_path(study: Path, session_id: str) -> Path:
    return study / "journals" / f"{session_id}.journal"


def journals(study: Path) -> list[Path]:
    return sorted(study.glob("journals/*.journal"))


def table_path(study: Path, table: str, session_id: str, number: int) -> Path:
    return study / table / f"{session_id}.{number:05d}.parquet"


def table_files(study: Path, table: str, session_id: str | None = None) -> list[Path]:
    if session_id is None:
        return sorted(study.glob(f"{table}/[!.]*.parquet"), key=str)
    # Without listing the folder, which would make a batch of imports quadratic.
    return list(itertools.takewhile(Path.exists, (table_path(study, table, session_id, n) for n in itertools.count())))


def open_sessions(study: Path) -> list[str]:
    return [folder.name for folder in study.glob("open/*")]


def versions(study: Path, session_ids: Iterable[str] | None = None) -> dict[str, tuple[int, int]]:
    """The size and time of each file of the `readings` table, or of these sessions' files, by name."""
    files: Iterable[os.DirEntry[str] | Path] = ()
    if session_ids is not None:
        files = [path for session_id in session_ids for path in table_files(study, "readings", session_id)]
    elif (study / "readings").is_dir():
        files = [each for each in os.scandir(study / "readings") if each.name.endswith(".parquet")]
    found = {}
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            if file.name[0] != ".":
                status = file.stat()
                found[file.name] = status.st_size, status.st_mtime_ns
    return found


def first_row(file: "pq.ParquetFile") -> int:
    """How many rows its session has in earlier files."""
    return int((file.metadata.metadata or {}).get(b"first_row", 0))


def read_table(study: Path | str, table: str = "readings", columns: Sequence[str] | None = None) -> "pa.Table":
    """All rows of a table. Columns that only some sessions have are null in the others."""
    require(Path(study))
    return read_files(table_files(Path(study), table), columns)


def read_files(paths: Sequence[Path], columns: Sequence[str] | None = None) -> "pa.Table":
    import pyarrow as pa

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        parts = list(pieces(paths, columns, pool.map))
    return joined(parts or [pa.table({name: [] for name in columns or ()})])


def joined(parts: Sequence["pa.Table"]) -> "pa.Table":
    import pyarrow as pa

    try:
        return pa.concat_tables(parts, promote_options="permissive").replace_schema_metadata()
    except pa.ArrowTypeError as error:
        raise UserError(
            f"The study's sessions disagree on a column's type ({error}). Give them all one graph with "
            "`engine process STUDY --graph GRAPH --out NEW`."
        ) from error


def pieces(
    paths: Sequence[Path], columns: Sequence[str] | None = None, each: Callable[..., Iterator[Any]] = map
) -> Iterator["pa.Table"]:
    """The rows of each file in turn, with those of `columns` that it has."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def read(path: Path) -> tuple[Path, int, pa.Table] | None:
        try:
            with pq.ParquetFile(path, pre_buffer=False) as file:
                return path, first_row(file), file.read(columns, use_threads=False)
        except FileNotFoundError:  # of an import that has failed since
            return None
        except (pa.ArrowInvalid, OSError) as error:
            raise UserError(f"{path} cannot be read ({error}). If it is a copy, copy it again.") from error

    counts: Counter[str] = Counter()
    for path, start, rows in filter(None, each(read, paths)):
        if start < counts[session_id := path.name.partition(".")[0]]:
            raise UserError(
                f"{path} repeats rows: session {session_id} was copied here from two studies. "
                "Delete the files named after it, and copy them from one."
            )
        counts[session_id] = start + len(rows)
        yield rows


def images_folder(study: Path, given: Path | None = None) -> Path | None:
    """The folder of the study's images. One that is `given` is remembered for later commands."""
    if given is None:
        return next(iter(image_folders(study)), None)
    if not given.is_dir():
        raise UserError(f"The image folder {given} does not exist. Check the path.")
    given, root = given.resolve(), study.resolve()
    folder = str(given.relative_to(root) if given.is_relative_to(root) else given)  # so that a study can move
    write_private(study, "images", {"folder": folder}, given_s=time.time())
    return given


def image_folders(study: Path) -> list[Path]:
    """All that were ever given, here or in a study that was copied in. Those that exist come first, newest first."""
    notes = sorted(
        (json.loads(path.read_bytes()) for path in private_files(study, "images")), key=lambda n: -n["given_s"]
    )
    return sorted((study / note["folder"] for note in notes), key=lambda folder: not os.path.isdir(folder))  # noqa: PTH112


def private_files(study: Path, kind: str) -> list[Path]:
    return sorted(study.glob(f"private/{kind}*.json"))


def write_private(study: Path, kind: str, content: dict[str, object], **more: object) -> None:
    """Named after its `content`, so that copying one study into another overwrites nothing that differs."""
    (study / "private").mkdir(mode=0o700, parents=True, exist_ok=True)
    name = f"{kind}-{hashlib.sha256(json.dumps(content).encode()).hexdigest()[:12]}.json"
    write_whole(study / "private" / name, json.dumps(content | more, indent=1).encode())


def adopt_images(study: Path, source: Path) -> None:
    """Let `study` find the images of sessions that it takes over from `source`. Its own folder stays the first."""
    for folder in [*reversed(image_folders(source)), images_folder(study)]:
        if folder and os.path.isdir(folder):  # noqa: PTH112
            images_folder(study, folder)
    for path in private_files(source, "pseudonyms"):
        write_private(study, "pseudonyms", json.loads(path.read_bytes()))


def write_whole(path: Path, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Readers, and a crash, see the old file or the new one. Parquet readers skip the hidden draft."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
