"""What a file says was on the screen: which image, and where."""

import re
from collections.abc import Collection, Mapping
from pathlib import PureWindowsPath
from typing import NamedTuple

from engine.files.recording import Request
from engine.images.image import same_shape

IMAGE_ENDING = r"\.(?:png|jpe?g|bmp|gif|tiff?|webp|pcx|dcm|dicom|ima|nii(?:\.gz)?)"
FILLS_SCREEN = "It does not say where images lay, so each is taken to fill the screen. --placement says otherwise."
UNPLACED = "unknown_position"  # the flag of a reading whose image cannot have lain where it is taken to lie


class Shown(NamedTuple):
    """Each change starts a new reading."""

    image_id: str = ""  # empty between images
    reader_id: str = ""
    rect_px: tuple[float, ...] | None = None  # None where the file does not say
    size_px: tuple[float, ...] | None = None  # as large as it was shown by default
    trial: object = None  # tells two looks at one image apart
    idle: bool = False  # such as a calibration: no reading, even in a file that names no image
    unplaced: bool = False
    beside: tuple["Shown", ...] = ()  # other images that were on the screen with it


def file_name(path: str) -> str:
    return PureWindowsPath(path.strip(" \"'")).name


def unnamed(request: Request, *ids: str) -> str:
    """The id of a trial that names no image. Readers' trials may come in different orders, so it has the reader's."""
    return "-".join([request.stem, *filter(None, ids)])


def naming_variable(request: Request, variables: Mapping[str, Collection[str]]) -> str | None:
    """Of the trial variables that hold images' file names, the one that says what each trial was about.

    The others hold a fixation cross, a mask or a button. Those change less, and are not among the user's images.
    """

    def merit(name: str) -> tuple[int, ...]:
        files = set(map(file_name, variables[name]))
        given = any(request.size_of(file) for file in sorted(files)[:5])
        return given, len(files), bool(re.search("im(a?g|\\b)|stim|pic|scene", name, re.IGNORECASE))

    merits = {name: merit(name) for name in variables}
    best = max(merits, key=merits.__getitem__, default=None)
    if best and len(merits) > 1:
        request.note(f"Several variables name images, and `{best}` is used. --column image_id=NAME chooses another.")
    return best


def placed(request: Request, screen_px: tuple[int, int], shown: Shown) -> Shown:
    """With a `rect_px`: the file's, else as the user's `placement` has it, else the whole screen."""
    if shown.rect_px:
        return shown
    whole, size_px = (0, 0, *screen_px), shown.size_px or request.size_of(shown.image_id)
    if request.placement == "fill":
        return shown._replace(rect_px=whole, size_px=size_px)
    if request.placement and size_px:
        zoom = min(screen_px[0] / size_px[0], screen_px[1] / size_px[1]) if request.placement == "fit" else 1
        width, height = zoom * size_px[0], zoom * size_px[1]
        rect_px = (screen_px[0] - width) / 2, (screen_px[1] - height) / 2, width, height
        return shown._replace(rect_px=rect_px, size_px=size_px)
    if request.placement:
        return sizeless(request, screen_px, shown)
    stretched = bool(size_px and not same_shape((round(size_px[0]), round(size_px[1])), screen_px))
    request.note(FILLS_SCREEN)
    if stretched:
        request.note(
            "Some images do not have the screen's shape, so positions on them are wrong unless they were stretched."
        )
    return shown._replace(rect_px=whole, unplaced=stretched)


def sizeless(request: Request, screen_px: tuple[int, int], shown: Shown) -> Shown:
    request.note(
        "Where some images lay depends on their size, which is unknown, so positions on them are shares of the "
        "screen. Give their folder with --images."
    )
    return shown._replace(rect_px=(0, 0, *screen_px), unplaced=True)
