"""The end of a journal that the study's disk would not take. It waits in the user's home folder.

A spare file is named `SESSION.POSITION.spare`, and holds the journal's bytes from that position on.
"""

import contextlib
from pathlib import Path

from engine.errors import UserError
from engine.study import disk
from engine.study.paths import journal_path, write_whole


def _folder() -> Path:
    return Path.home() / ".gaze-engine" / "spare"


def _write_at(path: Path, position: int, data: bytes) -> None:
    with path.open("r+b") as file:
        file.seek(position)
        file.write(data)
        file.flush()
        disk.sync(file.fileno())


class Spare:
    def __init__(self, session_id: str, position: int) -> None:
        self.path, self._start = _folder() / f"{session_id}.{position}.spare", position
        self.end = position  # in the journal

    def add(self, data: bytes) -> None:
        if self.end == self._start:
            disk.make_folder(_folder().parent)
            disk.make_folder(_folder(), 0o700)
            write_whole(self.path, data)
        else:
            _write_at(self.path, self.end - self._start, data)  # over whatever a failed try left
        self.end += len(data)

    def remove(self) -> None:
        with contextlib.suppress(OSError):  # to take it up again would change nothing
            self.path.unlink()


def take_up(study: Path, session_id: str) -> None:
    """Complete the journal of a session that is still open, and that the caller has claimed."""
    for position, path in sorted((int(path.suffixes[0][1:]), path) for path in _folder().glob(f"{session_id}.*.spare")):
        if position > journal_path(study, session_id).stat().st_size:  # an earlier copy of the study
            return
        try:
            _write_at(journal_path(study, session_id), position, path.read_bytes())
        except OSError as error:
            raise UserError(
                f"Its end waits in {path} until the study can be written ({error.strerror}). "
                "A study that is rebuilt before then lacks that end."
            ) from error
        path.unlink()
