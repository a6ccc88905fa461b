"""A study folder: where things are, and reading its tables.

readings/, fixations/, ...   Parquet tables, in files named after their session
journals/SESSION.journal     raw input
open/SESSION/                exists until all of a session's rows are stored, and holds its processes' locks
private/                     paths to patient images; never exported
"""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from engine.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa

PSEUDONYMS = Path("private", "pseudonyms.json")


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
        from engine.replay import recover

        recover(study)


def journal_path(study: Path, session_id: str) -> Path:
    return study / "journals" / f"{session_id}.journal"


def journals(study: Path) -> list[Path]:
    return sorted(study.glob("journals/*.journal"))


def table_files(study: Path, table: str, session_id: str = "*") -> list[Path]:
    return sorted(study.glob(f"{table}/{session_id}.*.parquet"))


def read_table(study: Path | str, table: str = "readings", columns: Sequence[str] | None = None) -> "pa.Table":
    """All rows of a table. Columns that only some sessions have are null in the others."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    require(Path(study))
    parts = []
    for path in sorted(Path(study).glob(f"{table}/*.parquet")):
        with pq.ParquetFile(path) as file:
            parts.append(file.read(columns))
    if not parts:
        return pa.table({name: [] for name in columns or ()})
    return pa.concat_tables(parts, promote_options="permissive")


def images_folder(study: Path, given: Path | None = None) -> Path | None:
    """The folder of the study's images. One that is `given` is remembered for later commands."""
    note = study / "private" / "images.json"
    if given is None:
        return study / json.loads(note.read_bytes())["folder"] if note.exists() else None
    if not given.is_dir():
        raise UserError(f"The image folder {given} does not exist. Check the path.")
    given, root = given.resolve(), study.resolve()
    note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = given.relative_to(root) if given.is_relative_to(root) else given  # so that a study can move
    write_whole(note, json.dumps({"folder": str(folder)}).encode())
    return given


def adopt_images(study: Path, source: Path) -> None:
    """Let `study` find the images of sessions that it takes over from `source`."""
    images = images_folder(source)
    if images and images.is_dir() and not images_folder(study):
        images_folder(study, images)
    if (source / PSEUDONYMS).exists():
        theirs = json.loads((source / PSEUDONYMS).read_bytes())
        ours = json.loads((study / PSEUDONYMS).read_bytes()) if (study / PSEUDONYMS).exists() else theirs
        (study / PSEUDONYMS).parent.mkdir(mode=0o700, exist_ok=True)
        write_whole(study / PSEUDONYMS, json.dumps(ours | {"images": theirs["images"] | ours["images"]}).encode())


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
