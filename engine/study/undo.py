"""A command that fails before it has added a session leaves the study as it found it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from engine.study.paths import journal_paths, open_sessions, write_whole
from engine.study.private import private_files


@contextlib.contextmanager
def undone_on_failure(study: Path) -> Iterator[None]:
    """The study forgets an image folder that it was given meanwhile, and a new one loses its empty folders."""

    def sessions() -> set[str]:
        return {*(path.stem for path in journal_paths(study)), *open_sessions(study)}

    before, notes = sessions(), {path: path.read_bytes() for path in private_files(study, "images")}
    folders = {study, *study.glob("*/")} if study.exists() else set()
    try:
        yield
    except BaseException:
        if sessions() <= before:  # also another command may have added one, which needs what is there
            for path in private_files(study, "images"):
                if path not in notes:
                    path.unlink()
                elif path.read_bytes() != notes[path]:
                    write_whole(path, notes[path])
            for folder in sorted({study, *study.glob("*/")} - folders, reverse=True):
                with contextlib.suppress(OSError):  # it is not empty
                    folder.rmdir()
        raise
