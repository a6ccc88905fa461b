"""What is on the reader's screen, as viewer events tell it. No other code keeps track of that."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from engine import events
from engine.arrays import Records
from engine.screen import Screen

NO_DRIFT = events.Drift(0, 0)
INTERRUPTED = events.ImageOff(interrupted=True)

_BOX = np.dtype([(side, "f8") for side in ("left", "top", "right", "bottom")])  # screen pixels
# One pane, as the numbers that `locate` needs.
VIEW = np.dtype(
    [
        *((name, "f8") for name in "abcdef"),  # 0-1 of the image: x = a·x_px + b·y_px + c, y = d·x_px + e·y_px + f
        ("zoom", "f8"),  # image pixels to a screen pixel
        ("visible", _BOX),  # its viewport, within the screen
        ("home", _BOX),  # its viewport if it has one, and otherwise where its image first lay
        ("opaque", "?"),  # it has a viewport, which hides the panes below even where its image does not reach
        ("n_covers", "i8"),
        ("covers", "f8", (events.MAX_COVERS, 4)),  # left, top, right and bottom of windows that lie over it
    ]
)


@dataclass(eq=False)
class ShownCase:
    """One reader's look at one case. It lasts from its first `image_on` to its end, also while no pane is open."""

    first: events.ImageOn
    start_s: float
    end_s: float = math.inf
    off: events.ImageOff | None = None  # what ended it

    @property
    def case_id(self) -> str:
        return self.first.case_id or self.first.image_id

    def goes_on_with(self, shown: events.ImageOn) -> bool:
        """A later image of the case need not repeat the reader and the condition."""
        first = self.first
        same = shown.reader_id in (None, first.reader_id) and shown.condition in (None, first.condition)
        return same and shown.case_id == first.case_id


@dataclass(eq=False)
class Pane:
    """One image or stack on the screen."""

    shown: events.ImageOn
    case: ShownCase
    start_s: float
    end_s: float = math.inf
    off: events.ImageOff | None = None  # what closed it

    def __post_init__(self) -> None:
        shown, self.moved_s = self.shown, self.start_s
        self.to_image, self.viewport, self.slice = shown.to_image, shown.viewport_px, shown.slice
        self.window = None if shown.window == "file" else shown.window
        self.covers: list[events.Rect] = []

    def change(self, t_s: float, view: events.View) -> None:
        self.to_image, self.viewport = view.to_image or self.to_image, view.viewport_px or self.viewport
        self.slice = self.slice if view.slice is None else view.slice
        self.window = None if view.window == "file" else view.window or self.window
        self.covers = self.covers if view.covered_px is None else view.covered_px
        self.moved_s = t_s


class Change(NamedTuple):
    """What one event did, in this order."""

    closed: list[Pane]
    ended: list[ShownCase]
    opened: Pane | None = None


@dataclass
class Stage:
    """Several cases are open at once only if images without a `case_id` lie in panes side by side."""

    panes: dict[str | None, Pane] = field(default_factory=dict)  # by name; later ones lie on top
    cases: list[ShownCase] = field(default_factory=list)
    paused: bool = False
    tracing: bool = False
    drift: events.Drift = field(default_factory=lambda: NO_DRIFT)

    def apply(self, t_s: float, event: events.ViewerEvent) -> Change:
        match event:
            case events.ImageOn():
                return self._show(t_s, event)
            case events.ImageOff(pane=None):
                return self._close(t_s, event, list(self.panes.values()), self.cases)
            case events.ImageOff() if pane := self.pane(event.pane):
                return self._close(t_s, event, [pane], [] if pane.shown.case_id else [pane.case])
            case events.ViewerOn():
                self.drift = NO_DRIFT
                return self._close(t_s, INTERRUPTED, list(self.panes.values()), self.cases)
            case events.View() if pane := self.pane(event.pane):
                pane.change(t_s, event)
            case events.Drift():
                self.drift = event
            case events.Pause() | events.Resume():
                self.paused = isinstance(event, events.Pause)
            case events.TraceOn() | events.TraceOff() | events.TraceRejected():
                self.tracing = isinstance(event, events.TraceOn)
        return Change([], [])

    def pane(self, name: str | None) -> Pane | None:
        """The pane that an event means. Names are needed only to tell several apart."""
        if len(self.panes) == 1 and (name is None or None in self.panes):
            return next(iter(self.panes.values()))
        return self.panes.get(name)

    def _show(self, t_s: float, shown: events.ImageOn) -> Change:
        replaced = [pane for name, pane in self.panes.items() if shown.pane in (None, name)]
        ending = [case for case in self.cases if not case.goes_on_with(shown)]
        if shown.case_id is None:  # each image is a case of its own, which ends with it
            ending += [pane.case for pane in replaced if pane.case not in ending]
        closed, ended, _ = self._close(t_s, events.ImageOff(), replaced, ending)
        if not (shown.case_id and self.cases):
            self.cases.append(ShownCase(shown, t_s))
        self.panes[shown.pane] = opened = Pane(shown, self.cases[-1], t_s)
        self.paused = self.tracing = False
        return Change(closed, ended, opened)

    def _close(self, t_s: float, off: events.ImageOff, panes: list[Pane], cases: list[ShownCase]) -> Change:
        panes = [pane for pane in self.panes.values() if pane in panes or pane.case in cases]
        for each in panes + cases:
            each.end_s, each.off = t_s, off
        self.panes = {name: pane for name, pane in self.panes.items() if pane not in panes}
        self.cases = [case for case in self.cases if case not in cases]
        return Change(panes, cases)


def views_of(panes: list[Pane], screen: Screen) -> Records:
    """A VIEW for each pane."""
    rows = []
    for pane in panes:
        (a, b, c, d, e, f), (width, height) = pane.to_image, pane.shown.size_px
        affine = a / width, b / width, c / width, d / height, e / height, f / height
        zoom = math.sqrt(abs(a * e - b * d))
        whole = _box((0, 0, *screen.size_px), screen)
        visible = _box(pane.viewport, screen) if pane.viewport else whole
        opaque = visible != whole
        home = visible if opaque else _box(pane.shown.rect_px, screen)
        rows.append((*affine, zoom, visible, home, opaque, len(pane.covers), 0))
    views = np.array(rows, VIEW)
    for number, pane in enumerate(panes):
        for k, cover in enumerate(pane.covers):
            views["covers"][number, k] = _box(cover, screen)
    return views


def _box(rect: events.Rect, screen: Screen) -> tuple[float, float, float, float]:
    left, top, across, down = rect
    return max(left, 0), max(top, 0), min(left + across, screen.size_px[0]), min(top + down, screen.size_px[1])


def locate(views: Records, x_px: float, y_px: float) -> tuple[int, float, float, bool]:
    """The pane under a screen point, x and y in 0-1 of its image, and whether the point is in its viewport.

    A pane that is at home there comes first, then one whose image has been moved there, and then the nearest.
    The readings node compiles this function, so it calls no other.
    """
    found, best = (0, np.nan, np.nan, False), -np.inf
    for number in range(len(views)):
        view = views[number]
        box, home = view["visible"], view["home"]
        x, y = view["a"] * x_px + view["b"] * y_px + view["c"], view["d"] * x_px + view["e"] * y_px + view["f"]
        visible = box["left"] <= x_px < box["right"] and box["top"] <= y_px < box["bottom"]
        for k in range(view["n_covers"]):
            cover = view["covers"][k]
            visible = visible and not (cover[0] <= x_px < cover[2] and cover[1] <= y_px < cover[3])
        on_image = visible and 0 <= x <= 1 and 0 <= y <= 1
        away_px = max(home["left"] - x_px, x_px - home["right"], home["top"] - y_px, y_px - home["bottom"], 0)
        claim = 2 if (visible and view["opaque"]) or (on_image and not away_px) else 1 if on_image else -away_px
        if claim >= best:
            found, best = (number, x, y, visible), claim
    return found
