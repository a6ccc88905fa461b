"""What an EyeLink trial's `!V IMGLOAD` and `!V CLEAR` messages put on the screen."""

import math
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from engine.files.recording import Request
from engine.files.shown import Shown, file_name, sizeless

NUMBER = r"-?\d{1,15}(?:[.,]\d+)?"
TOGETHER_MS = 20  # messages that are this close describe one screen
LATE_MS = 250  # some scripts name the image just before they stop recording

Timeline = list[tuple[float, Shown]]  # what is shown from each time (ms) on
_LOAD = re.compile(rf"!V\s+IMGLOAD\s+(FILL|CENTER|TOP_LEFT)\s+(\S.{{0,999}}?)((?:\s+{NUMBER}){{0,4}})", re.IGNORECASE)


class Drawing(NamedTuple):
    t_ms: float
    text: str


class _Load(NamedTuple):
    t_ms: float
    name: str
    rect_px: tuple[float, ...]  # without a known size, the largest that would fit on the screen
    size_px: tuple[int, int] | None  # of the file in the image folder
    sized: bool
    screenshot: bool  # Experiment Builder's picture of a whole screen

    @property
    def area(self) -> float:
        return self.rect_px[2] * self.rect_px[3]

    def covers(self, other: "_Load") -> bool:
        """Whether it hides the other's centre."""
        left, top, width, height = self.rect_px
        x, y = (other.rect_px[axis] + other.rect_px[axis + 2] / 2 for axis in (0, 1))
        return not (self.sized and other.sized) or (left <= x <= left + width and top <= y <= top + height)


def numbers_in(words: str) -> list[float]:
    return [float(number.replace(",", ".")) for number in re.findall(NUMBER, words)]


def loaded_in_all(trials: list[list[Drawing]]) -> set[str]:
    """Images such as a background, which say nothing about any one trial."""
    names = [{file_name(found[2]) for each in trial if (found := _LOAD.fullmatch(each.text))} for trial in trials]
    return set.intersection(*names) if len(names) > 1 else set()


def drawn_in(
    request: Request,
    screen_px: tuple[int, int],
    drawings: list[Drawing],
    extent_ms: tuple[float, float],
    named: Collection[str],
    constant: set[str],
) -> Timeline:
    """Empty if the trial draws nothing that it is about. `named` are the images that its variable names."""
    loads = [load for each in drawings if (load := _load(request, screen_px, each))]
    if not (loads := _stimuli(request, screen_px, loads, named, constant)):
        return []
    clears = [(each.t_ms, None) for each in drawings if each.text.upper().split()[1] == "CLEAR"]
    steps: list[tuple[float, _Load | None]] = [*clears, *((load.t_ms, load) for load in loads)]
    start_ms, end_ms = extent_ms
    if loads[0].t_ms > end_ms - min(LATE_MS, (end_ms - start_ms) / 10):
        steps = [(-math.inf, load) for load in loads]
    on_screen: list[_Load] = []
    screens: list[tuple[float, list[_Load]]] = []
    for t_ms, load in sorted(steps, key=lambda step: step[0]):
        on_screen = [*(each for each in on_screen if not load.covers(each)), load] if load else []
        if load and screens and t_ms <= screens[-1][0] + TOGETHER_MS:
            earlier_ms, earlier = screens.pop()
            t_ms = earlier_ms if earlier else t_ms
        screens.append((t_ms, on_screen))
    return [(t_ms, _shown(request, screen_px, own)) for t_ms, own in screens]


def _load(request: Request, screen_px: tuple[int, int], drawing: Drawing) -> _Load | None:
    """`FILL path`, or `CENTER` or `TOP_LEFT` and `path [x y [width height]]`. Without a size it has its own."""
    if not (found := _LOAD.fullmatch(drawing.text)):
        return None
    anchor, name, numbers = found[1].upper(), file_name(found[2]), numbers_in(found[3])
    size_px, back = request.size_of(name), 0.5 if anchor == "CENTER" else 0
    if anchor == "FILL":
        numbers = [0, 0, *screen_px]
    point = numbers[:2] if len(numbers) > 1 else [back * side for side in screen_px]
    sides = numbers[2:] if len(numbers) == 4 and min(numbers[2:]) > 0 else size_px
    room = [2 * min(at, side - at) if back else side - at for at, side in zip(point, screen_px, strict=True)]
    width, height = sides or (max(side, 1) for side in room)
    rect_px = point[0] - back * width, point[1] - back * height, width, height
    screenshot = "runtime/images/" in found[2].replace("\\", "/")
    return _Load(drawing.t_ms, name, rect_px, size_px, bool(sides), screenshot)


def _stimuli(
    request: Request, screen_px: tuple[int, int], loads: list[_Load], named: Collection[str], constant: set[str]
) -> list[_Load]:
    """Without buttons, crosses and backgrounds. Each test applies only if a load or the variable passes it."""

    def keep(test: Callable[[_Load], object], variable_passes: bool = False) -> list[_Load]:
        kept = [load for load in loads if test(load)]
        return kept if kept or (named and variable_passes) else loads

    if named and "image_id" in request.columns:
        return keep(lambda load: load.name in named, True)
    if matching := [load for load in loads if load.name in named]:
        return matching
    loads = keep(lambda load: load.size_px, any(request.size_of(name) for name in named))
    loads = keep(lambda load: load.area > 0.02 * math.prod(screen_px) and not load.screenshot, True)
    loads = keep(lambda load: load.name not in constant, True)
    largest = max((load.area for load in loads), default=0)
    return keep(lambda load: load.area >= largest / 4)


def _shown(request: Request, screen_px: tuple[int, int], loads: list[_Load]) -> Shown:
    def one(load: _Load) -> Shown:
        shown = Shown(load.name, rect_px=load.rect_px, size_px=load.size_px)
        if load.sized:
            return shown
        return Shown(load.name) if request.placement == "fill" else sizeless(request, screen_px, shown)

    first, *others = list(map(one, loads)) or [Shown()]
    return first._replace(beside=tuple(others))
