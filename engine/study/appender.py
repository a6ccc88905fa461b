"""Appends to a live session's journal, and keeps each byte in memory until some disk surely has it."""

import contextlib
import os
import shutil
import threading
from pathlib import Path

from engine.errors import UserError
from engine.study import disk
from engine.study.paths import create_study, journal_path, writing
from engine.study.spare import Spare

WRITE_BYTES = 1 << 16  # so that each try on a full disk copies little


class Appender:
    """One thread may `add` and `write` while another calls `secure`. Positions count from the journal's start."""

    def __init__(self, study: Path, session_id: str) -> None:
        self._study, self._session_id, self._path = study, session_id, journal_path(study, session_id)
        self._file = self._path.open("a+b", buffering=0)
        self._start = self._synced = self._written = self._file.seek(0, os.SEEK_END)
        self._tail, self._lock = bytearray(), threading.Lock()  # the bytes from `_start` on
        self._write_error = self._sync_error = self._error = ""
        self._spare: Spare | None = None
        self._safe = True

    def add(self, data: bytes) -> None:
        with self._lock:
            self._tail += data

    def write(self) -> bool:
        """Whether all that was added is now in the journal."""
        try:
            while data := self._since(self._written, WRITE_BYTES):
                self._written += self._file.write(data)
        except OSError as error:
            self._write_error = error.strerror or str(error)
            return False
        self._write_error = ""
        return True

    def secure(self) -> bool:
        """Sync the journal, and put what it lacks in a spare file. False if input is left only in memory."""
        error, written = self._write_error, self._written
        try:
            disk.sync(self._file.fileno())
        except OSError as failure:
            self._sync_error = failure.strerror or str(failure)  # it stays: a disk tells only once what it dropped
        if not self._sync_error:
            self._synced = written
        error = error or self._sync_error
        if self._spare and self._spare.end <= self._synced and not self._sync_error:
            self._spare.remove()
            self._spare = None
        self._error, self._safe = error, not error or self._add_to_spare()
        with self._lock:
            start = min(written, self._spare.end) if self._sync_error and self._spare else self._synced
            del self._tail[: start - self._start]
            self._start = start
        return self._safe

    def trouble(self) -> str:
        """As of the last `secure`."""
        if not self._error:
            return ""
        place = "goes to a spare file in your home folder" if self._safe else "is only in memory"
        return f"The journal cannot be written ({self._error}). Free disk space now. Input {place}."

    def close(self) -> None:
        """After a `secure` that succeeded. A `UserError` says where the input is, if not where it belongs."""
        if self._error and self._spare:
            with contextlib.suppress(OSError):
                self._file.close()
            raise UserError(
                f"The end of the input could not be written to the study ({self._error}), so it waits in "
                f"{self._spare.path}. Mend the disk, then open the study on this computer, as this user."
            )
        with self._file:
            if not os.fstat(self._file.fileno()).st_nlink and not self._path.exists():
                create_study(self._study)
                disk.make_folder(self._study / "open" / self._session_id)
                self._file.seek(0)
                with writing(self._path) as copy:
                    shutil.copyfileobj(self._file, copy)
                raise UserError(f"The journal was deleted, or moved to another disk. It is back in {self._study}.")

    def _since(self, position: int, size: int) -> bytes:
        with self._lock:
            start = position - self._start
            return bytes(self._tail[start : start + size])

    def _add_to_spare(self) -> bool:
        self._spare = self._spare or Spare(self._session_id, self._synced)
        try:
            self._spare.add(self._since(self._spare.end, len(self._tail)))
        except OSError:
            return False
        return True
