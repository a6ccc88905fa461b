"""From what is recognised in each frame to the events that a viewer would have sent."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine import events
from engine.images.image import Window
from nodes.follow.compare import alike
from nodes.follow.recogniser import Sighting
from nodes.follow.regions import Box
from nodes.readings.follower import REMEMBERED

GRACE_S = 0.5  # an image that is back within this time has not left the screen

Told = tuple[float, events.ViewerEvent]


@dataclass
class _Open:
    sighting: Sighting
    view: dict[str, Any]  # as last sent
    window: Window | None = None
    lost_s: float | None = None


class Teller:
    """One patient's images on the screen together are one case. Any others are each a case of their own."""

    def __init__(self, reader_id: str | None, scale: float) -> None:
        """`scale` is the screen pixels to one of the frame."""
        self._reader_id, self._scale = reader_id, scale
        self._open: dict[str, _Open] = {}  # by pane
        self._case_id: str | None = None
        self._ended: list[str] = []  # the cases that the engine can still continue
        self._unplaced_s = defaultdict[str, float](float)  # by case
        self._blind: tuple[float, set[str]] | None = None  # since when nothing is recognised, and the cases before that
        self._goes_on = False  # the case is open, though perhaps none of its panes is
        self._last_s = -np.inf

    @property
    def undecided_s(self) -> float | None:
        """From this time on, it is not yet known whether a reading has ended."""
        return min((pane.lost_s for pane in list(self._open.values()) if pane.lost_s is not None), default=None)

    def tell(self, t_s: float, sightings: list[Sighting]) -> list[Told]:
        return self._in_order(self._changes(t_s, sightings))

    def idle(self, t_s: float) -> list[Told]:
        """The screen has stayed as it was until `t_s`."""
        return self._in_order(self._close(t_s, self._lost(t_s - GRACE_S)))

    def stop(self, t_s: float) -> list[Told]:
        """The screen is no longer watched, which is no fault of any case."""
        self._blind = None
        return self._in_order(self._close(t_s, list(self._open)))

    def _changes(self, t_s: float, sightings: list[Sighting]) -> Iterator[Told]:
        yield from self._close(t_s, self._lost(t_s - GRACE_S))
        if not sightings and not self._blind:
            self._blind = t_s, {self._key(pane.sighting) for pane in self._open.values()}
        staying, new = self._paired(sightings)
        if new:
            case_id = self._case_of(sightings, bool(staying))
            if case_id != self._case_id:
                staying, new = {}, sightings
            gone = [name for name in self._open if name not in staying]
            yield from self._close(t_s, gone, goes_on=case_id == self._case_id)
            self._case_id = case_id
        if sightings and self._blind:
            (since_s, before), self._blind = self._blind, None
            for key in before.intersection(map(self._key, sightings)):
                self._unplaced_s[key] += t_s - since_s
        for sighting in new:
            name = next(name for name in map(str, itertools.count(1)) if name not in self._open)
            yield t_s, self._show(name, sighting)
            staying[name] = sighting
        for name, pane in self._open.items():
            pane.sighting = staying.get(name, pane.sighting)
            pane.lost_s = None if name in staying else pane.lost_s or t_s
            yield from ((t_s, view) for view in self._view(name, pane))

    def _paired(self, sightings: list[Sighting]) -> tuple[dict[str, Sighting], list[Sighting]]:
        """Each pane keeps the nearest sighting of its image. The others are new."""
        pairs = [
            (abs(np.subtract(each.region.viewport, pane.sighting.region.viewport)).sum(), name, number)
            for name, pane in self._open.items()
            for number, each in enumerate(sightings)
            if each.image == pane.sighting.image
        ]
        staying: dict[str, Sighting] = {}
        for _, name, number in sorted(pairs):
            if name not in staying and sightings[number] not in staying.values():
                staying[name] = sightings[number]
        return staying, [each for each in sightings if each not in staying.values()]

    def _case_of(self, sightings: list[Sighting], any_stays: bool) -> str | None:
        """An earlier exam that is laid beside the open case belongs to that."""
        images = [each.image for each in sorted(sightings, key=lambda each: -each.region.viewport.area)]
        exams = [image.exam or image.image_id for image in images]
        if len({image.patient or exam for image, exam in zip(images, exams, strict=True)}) > 1:
            return None
        return self._case_id if self._case_id and (any_stays or self._case_id in exams) else exams[0]

    def _key(self, sighting: Sighting) -> str:
        return self._case_id or sighting.image.image_id

    def _show(self, name: str, sighting: Sighting) -> events.ImageOn:
        image, key = sighting.image, self._key(sighting)
        continues = key in self._ended or any(self._key(pane.sighting) == key for pane in self._open.values())
        continues |= self._goes_on
        self._ended = [other for other in self._ended if other != key]
        self._unplaced_s[key] *= continues
        self._open[name], self._goes_on = _Open(sighting, {}), False
        slice = sighting.slice if image.n_slices > 1 else None
        rect_px = self._rect(sighting.region.viewport)  # the `view` that follows at once says where it really lies
        return events.ImageOn(
            image.image_id, image.size_px, rect_px, self._reader_id, slice, continues or None, self._case_id, name
        )

    def _view(self, name: str, pane: _Open) -> Iterator[events.View]:
        sighting, (viewport, covers) = pane.sighting, pane.sighting.region
        if not (sighting.window and pane.window and alike(sighting.window, pane.window)):
            pane.window = sighting.window
        view: dict[str, Any] = {
            "to_image": tuple((sighting.to_image / (self._scale, self._scale, 1)).round(7).ravel().tolist()),
            "viewport_px": self._rect(viewport),
            "covered_px": list(map(self._rect, covers if pane.lost_s is None else [viewport])),
            "slice": sighting.slice if sighting.image.n_slices > 1 else None,
            "window": tuple(float(f"{value:.4g}") for value in pane.window) if pane.window else "file",
        }
        if changed := {key: value for key, value in view.items() if pane.view.get(key) != value}:
            pane.view = view
            yield events.View(pane=name, **changed)

    def _lost(self, before_s: float) -> list[str]:
        return [name for name, pane in self._open.items() if pane.lost_s is not None and pane.lost_s < before_s]

    def _close(self, t_s: float, names: list[str], goes_on: bool = False) -> Iterator[Told]:
        """Each ends when it was last seen. An exam ends with its last pane, unless it `goes_on` in another."""
        for name in sorted(names, key=lambda name: self._open[name].lost_s or t_s):
            pane = self._open.pop(name)
            key, end_s = self._key(pane.sighting), pane.lost_s or t_s
            if self._case_id and (self._open or goes_on):
                self._goes_on = goes_on
                yield end_s, events.ImageOff(pane=name)
            else:
                self._ended = [*self._ended, key][-REMEMBERED:]
                unplaced_s = round(self._unplaced_s[key], 3)
                yield end_s, events.ImageOff(pane=None if self._case_id else name, unplaced_s=unplaced_s)

    def _rect(self, box: Box) -> events.Rect:
        left, top, right, bottom = (self._scale * side for side in box)
        return left, top, right - left, bottom - top

    def _in_order(self, told: Iterator[Told]) -> list[Told]:
        ordered = []
        for t_s, event in told:
            self._last_s = max(self._last_s, t_s)
            ordered.append((self._last_s, event))
        return ordered
