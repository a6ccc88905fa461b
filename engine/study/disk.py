"""Getting bytes and names onto the disk itself, so that they outlast a power cut. Each system has its own way."""

import errno
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
HELD_S = 2.0  # a virus scanner looks at each new file, and a reader is soon done
_CANNOT = errno.EINVAL, errno.ENOTSUP, errno.ENOTTY, errno.EACCES  # what network shares say to a kind of sync
_REPLACE_EXISTING, _WRITE_THROUGH = 1, 8


def sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # where `fsync` leaves the bytes in the drive's own memory
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _CANNOT:
                raise
    os.fsync(descriptor)


def make_folder(folder: Path, mode: int = 0o777) -> Path:
    """Its parent must exist: a study that was renamed meanwhile must not begin again under its old name."""
    if not folder.is_dir():
        folder.mkdir(mode, exist_ok=True)
        _sync_names(folder.parent)
    return folder


def replace(draft: Path, path: Path) -> None:
    if sys.platform == "win32":
        import ctypes

        move = ctypes.windll.kernel32.MoveFileExW
        if not move(str(draft), str(path), _REPLACE_EXISTING | _WRITE_THROUGH):
            code = ctypes.GetLastError()
            raise OSError(None, ctypes.FormatError(code), str(path), code)
    else:
        draft.replace(path)
        _sync_names(path.parent)


def once_free(action: Callable[[], T], patience_s: float = HELD_S) -> T:
    """Windows refuses to replace a file that a program has open, and to open one that is being replaced."""
    for _ in range(round(patience_s / 0.02) if sys.platform == "win32" else 0):
        try:
            return action()
        except PermissionError:
            time.sleep(0.02)
    return action()


def _sync_names(folder: Path) -> None:
    if sys.platform != "win32":  # which opens no folder. Its log holds new folders before the files in them
        try:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                sync(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno not in _CANNOT:
                raise
