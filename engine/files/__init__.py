"""Recordings and fixation tables from files. The content decides the format, not the file's name."""

from pathlib import Path

from engine.files import fixations, plain
from engine.files.recording import Recording, Request, TimeUnit
from engine.files.table import headers
from engine.files.text import Text
from engine.screen import Screen

__all__ = ["Recording", "TimeUnit", "expand", "open_recording"]

_TABLES = (
    (fixations.is_report, fixations.read_report),
    (fixations.is_plain, fixations.read_plain),
    (plain.is_samples, plain.read_samples),
)


def open_recording(path: Path, screen: Screen | None = None, time_unit: TimeUnit | None = None) -> Recording:
    """Geometry in the file wins over `screen`; `time_unit` serves only where the file implies none."""
    request = Request(Path(path), screen, time_unit)
    if not request.path.is_file():
        raise request.error("there is no such file.")
    for table in headers(Text(request.path)):
        for recognises, read in _TABLES:
            if recognises(table):
                return read(request, table)
    raise request.error("its format is not recognised.")


def expand(path: Path) -> list[Path]:
    """The recordings in a folder, or just `path` if it is a file."""
    return sorted(p for p in path.rglob("*") if p.is_file()) if path.is_dir() else [path]
