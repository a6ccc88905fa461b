"""Recordings and fixation tables from files, and the channel maps of trackers' streams."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from pathlib import Path

from engine.errors import UserError
from engine.files.recording import Placement, Recording, Request, TimeUnit
from engine.screen import Origin, Screen


def open_recording(
    path: Path,
    screen: Screen | None = None,
    time_unit: TimeUnit | None = None,
    columns: Mapping[str, str] | None = None,
    origin: Origin = "top_left",
    placement: Placement | None = None,
    images: Path | None = None,
) -> Recording:
    """The arguments are the options of `engine process`. What the file itself says wins over them."""
    from engine.files.formats import read  # a live source needs this package's `layouts`, but none of its parsers

    return read(Request(Path(path), screen, time_unit, columns or {}, origin, placement, _sizes_in(images)))


def _sizes_in(images: Path | None) -> Callable[[str], tuple[int, int] | None]:
    if images is None:
        return lambda image_id: None
    from engine.images.folder import ImageFolder

    folder = ImageFolder(Path(images))

    @functools.cache
    def size_of(image_id: str) -> tuple[int, int] | None:
        with contextlib.suppress(UserError):  # whoever needs its pixels reports that
            return folder.current(image_id).size_px
        return None

    return size_of
