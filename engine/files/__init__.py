"""Recordings and fixation tables from files, and the channel maps of trackers' streams."""

from pathlib import Path

from engine.files.recording import Recording, Request, TimeUnit
from engine.screen import Screen


def open_recording(path: Path, screen: Screen | None = None, time_unit: TimeUnit | None = None) -> Recording:
    """Geometry in the file wins over `screen`; `time_unit` serves only where the file implies none."""
    from engine.files.formats import read  # a live source needs this package's `layouts`, but none of its parsers

    return read(Request(Path(path), screen, time_unit))
