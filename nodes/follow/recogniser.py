"""Which slices are on the screen, frame after frame. What was there before is tried first, since a search is slow."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from engine.arrays import Array, Records
from engine.errors import UserError
from engine.images.image import Pixels, Window
from nodes.follow import lookup
from nodes.follow.compare import Comparison, Cutout, Grid, extent
from nodes.follow.library import Library, Listed, Owner
from nodes.follow.points import describe
from nodes.follow.regions import Box, Region

THUMBNAIL_SHARE = 0.2  # of the screen's shorter side: an image whose longer side is below this is not being read
MAX_PANES, MAX_MISSES, MAX_RIVALS = 8, 5, 3
SCREEN_POINTS = 5000
STILL_PX = 150  # so many pixels may change without a pane being looked at again
NEW_PX = 2500  # so many must change outside the panes for a search
CLEARLY = 0.75  # another place must leave at most this share of the error, since a slice with little in it fits many
STEADY_PX = 0.4  # a smaller correction is noise


@dataclass(frozen=True, eq=False)
class Sighting:
    """One slice on the screen, in pixels of the frame."""

    image: Listed
    slice: int
    to_image: Array
    region: Region
    error: float = 1.0
    window: Window | None = None
    frame: Pixels | None = None  # in which it was last checked


class Recogniser:
    def __init__(self, library: Library) -> None:
        self._library, self._sightings = library, list[Sighting]()
        self._lately: list[Sighting] = []  # those that were lost last
        self._searched: tuple[Pixels, object] | None = None  # the frame, and the index at that time

    def look(self, frame: Pixels) -> list[Sighting]:
        kept, lost = [], []
        for old in self._sightings:
            new = self._follow(old, frame)
            kept += [new] if new else []
            lost += [] if new and not _worse(new, old) else [old]
        if not self._sightings:  # as when a window that hid the viewer has gone
            kept = [new for old in self._lately if (new := self._check(frame, old, 0)) and not _worse(new, old)]
        self._lately = lost or self._lately
        if lost or self._has_news(frame, kept):
            doubted = [new for new in kept if any(old.image is new.image for old in lost)]
            self._searched = frame, self._library.tables  # first, since the index may grow during the search
            kept = self._search(frame, [new for new in kept if new not in doubted], doubted)
        self._sightings = kept
        return kept

    def _has_news(self, frame: Pixels, kept: list[Sighting]) -> bool:
        if not self._searched or self._searched[1] is not self._library.tables:
            return True
        changed = cv2.compare(self._searched[0], frame, cv2.CMP_NE)
        for sighting in kept:
            covered = [(box, changed[box.slices].copy()) for box in sighting.region.covers]
            changed[sighting.region.viewport.slices] = 0
            for box, part in covered:
                changed[box.slices] = part
        if cv2.countNonZero(changed) < NEW_PX:
            return False
        # An image that is dragged leaves flat background behind, in which there is nothing to find.
        uneven = cv2.morphologyEx(frame[::4, ::4], cv2.MORPH_GRADIENT, np.ones((3, 3))) > 2
        return not kept or bool(np.count_nonzero(uneven & (changed[::4, ::4] > 0)) > NEW_PX / 4)

    def _follow(self, old: Sighting, frame: Pixels) -> Sighting | None:
        """The same image: as it was, scrolled, windowed, dragged or zoomed a little."""
        assert old.frame is not None
        part = extent(old.to_image, old.image.size_px, frame).slices
        if cv2.countNonZero(cv2.compare(old.frame[part], frame[part], cv2.CMP_NE)) < STILL_PX:
            return old
        found = None
        for to_image, steps in _moves(old, frame):
            new = self._check(frame, replace(old, to_image=to_image), steps)
            found = new if not found or (new and new.error < CLEARLY * found.error) else found
            if found and not _worse(found, old):
                break
        return found

    def _check(self, frame: Pixels, guess: Sighting, steps: int, at: Array | None = None) -> Sighting | None:
        """The best slice near the guess, in its exact place, if the screen shows that. It is aligned `steps` times.

        A guess from a search is trusted only `at` its points, since a window may lie between them.
        """
        with contextlib.suppress(UserError, np.linalg.LinAlgError):
            if not (cutout := _cutout(frame, guess, at)):
                return None
            best = Comparison(cutout, self._library.reference(guess.image, guess.slice), guess.to_image)
            best = _align(best, steps)
            slice, best = self._climb(guess, best, steps)
            if not steps and (moved := _align(best, 2)).error < CLEARLY * best.error:  # now, on the right slice
                best = moved
            for _ in range(2):  # until it has been judged on all of it that shows
                if not (region := best.outline) or (cutout.grid.inside(region) ^ cutout.trusted).mean() < 0.02:
                    break
                guess = replace(guess, slice=slice, to_image=best.to_image, region=region)
                if not (cutout := _cutout(frame, guess)):
                    return None
                slice, best = self._climb(guess, _align(Comparison(cutout, best.reference, best.to_image), 2), 2)
            region = best.outline if best.is_it() else None
            if region and _is_large(region, frame):
                region = _snapped(region, cutout.grid, extent(best.to_image, guess.image.size_px, frame))
                return Sighting(guess.image, slice, best.to_image, region, best.error, best.window, frame)
        return None

    def _climb(self, guess: Sighting, best: Comparison, steps: int) -> tuple[int, Comparison]:
        """Move through the stack for as long as the slices fit better. While none fits, look a little further."""
        slice, tried = guess.slice, {guess.slice}
        while True:
            reach = 1 if best.error < 0.4 else 3
            near = [slice + way * far for far in range(1, reach + 1) for way in (1, -1)]
            if (other := next((n for n in near if n not in tried and 0 <= n < guess.image.n_slices), None)) is None:
                return slice, best
            tried.add(other)
            rival = Comparison(best.cutout, self._library.reference(guess.image, other), best.to_image)
            if best.error > 0.04 and rival.error < 0.6:  # the wrong slice may have drawn the place towards itself
                rival = _align(rival, steps)
            if rival.error < min(best.error, 0.8):
                slice, best = other, rival

    def _search(self, frame: Pixels, sure: list[Sighting], doubted: list[Sighting]) -> list[Sighting]:
        """`doubted` ones fit, but less well than they did, so another image may fit better."""
        seen = _points(frame, Box(0, 0, *frame.shape[::-1]))
        for sighting in sure:
            seen = seen[~sighting.region.holds(seen["x"], seen["y"])]
        found, misses, rivals = list(doubted), 0, dict[int, int]()
        supports: dict[int, int] = {}
        tried: list[Sighting] = []
        for guess, at in sorted(self._guesses(seen), key=lambda each: -len(each[1])):
            if misses >= MAX_MISSES or len(sure) + len(found) >= MAX_PANES:
                break
            held = (n for n, each in enumerate(found) if each.region.holds(*at.T).mean() > 0.5)
            if (taken := next(held, None)) is not None:
                weak = len(at) < supports.get(taken, 0) / 2 or rivals.get(taken, 0) >= MAX_RIVALS
                if weak or (guess.image is found[taken].image and abs(guess.slice - found[taken].slice) < 2):
                    continue
                rivals[taken] = rivals.get(taken, 0) + 1
            whole = extent(guess.to_image, guess.image.size_px, frame)
            if not _is_large(Region(whole), frame) or any(
                _same(guess, other) for other in tried if other.slice == guess.slice
            ):
                continue
            tried.append(guess)
            if not (new := self._check(frame, guess, 4, at)):
                misses += taken is None
            elif taken is None:
                if not any(_same(new, other) for other in sure + found):
                    supports[len(found)] = len(at)
                    found.append(new)
            elif new.error < found[taken].error * (CLEARLY if found[taken] in doubted else 1):
                found[taken] = new
        return sure + found

    def _guesses(self, seen: Records) -> Iterator[tuple[Sighting, Array]]:
        """From the index; and from how the lost panes looked, which finds them at a zoom that the index lacks."""
        library = self._library
        for owner, to_image, at in lookup.guesses(library.tables, seen):
            if (known := library.owners[owner]).image.image_id in library.listed:
                yield _guess(known, to_image / [[known.stretch], [1]], at), at
        for old in self._lately:
            assert old.frame is not None
            points = _points(old.frame, old.region.viewport)
            for _, to_before, at in lookup.guesses([lookup.PointTable(points, np.zeros(len(points), np.int32))], seen)[
                :2
            ]:
                yield _guess(Owner(old.image, old.slice, 1), old.to_image @ np.vstack([to_before, (0, 0, 1)]), at), at


def _guess(owner: Owner, to_image: Array, at: Array) -> Sighting:
    (left, top), (right, bottom) = at.min(0).astype(int) - 16, at.max(0).astype(int) + 16
    return Sighting(owner.image, owner.slice, to_image, Region(Box(left, top, right, bottom)))


def _points(frame: Pixels, box: Box) -> Records:
    part = frame[box.slices]
    points = describe(cv2.resize(part, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), SCREEN_POINTS)
    points["x"], points["y"], points["size"] = 2 * points["x"] + box.left, 2 * points["y"] + box.top, 2 * points["size"]
    return points


def _cutout(frame: Pixels, guess: Sighting, at: Array | None = None) -> Cutout | None:
    grid = Grid.over(guess.to_image, guess.image.size_px, frame)
    return grid and Cutout(frame, grid, grid.inside(guess.region) if at is None else grid.near(at))


def _align(comparison: Comparison, steps: int) -> Comparison:
    for _ in range(steps):
        to_image, moved_px = comparison.aligned()
        if not STEADY_PX < moved_px < 8 * comparison.cutout.grid.cell:
            break
        if (better := Comparison(comparison.cutout, comparison.reference, to_image)).error >= comparison.error:
            break
        comparison = better
    return comparison


def _moves(old: Sighting, frame: Pixels) -> Iterator[tuple[Array, int]]:
    """Where the image may lie now, and how often to align it there."""
    assert old.frame is not None
    box = old.region.viewport
    step = max(round(box.area**0.5 / 128), 1)
    small = (cv2.resize(each[box.slices], (128, 128)).astype(np.float32) for each in (old.frame, frame))
    before, now = (cv2.GaussianBlur(each, (3, 3), 0) for each in small)
    (dx, dy), _ = cv2.phaseCorrelate(before, now, cv2.createHanningWindow((128, 128), cv2.CV_32F))
    dx, dy = dx * (box.right - box.left) / 128, dy * (box.bottom - box.top) / 128
    shifted = old.to_image @ [[1, 0, -dx], [0, 1, -dy], [0, 0, 1]], 4
    unmoved = old.to_image, 0 if old.image.n_slices > 1 else 2
    yield from (shifted, unmoved) if np.hypot(dx, dy) > step / 2 else (unmoved, shifted)


def _worse(new: Sighting, old: Sighting) -> bool:
    return new.error > 1.5 * old.error + 0.03


def _same(one: Sighting, other: Sighting) -> bool:
    """Whether they put the same image in much the same place."""
    box = one.region.viewport
    corners = np.array([[box.left, box.right], [box.top, box.bottom], [1, 1]])
    apart = abs((one.to_image - other.to_image) @ corners).max() / abs(one.to_image[:, :2]).max()
    return one.image is other.image and apart < 20


def _is_large(region: Region, frame: Pixels) -> bool:
    box = region.viewport
    return bool(max(box.right - box.left, box.bottom - box.top) >= THUMBNAIL_SHARE * min(frame.shape))


def _snapped(region: Region, grid: Grid, whole: Box) -> Region:
    """A side of the viewport that is near the image's edge is that edge."""
    sides = zip(region.viewport, whole, strict=True)
    return region._replace(viewport=Box(*(edge if abs(side - edge) <= 2 * grid.cell else side for side, edge in sides)))


def warm_up() -> None:
    """Load the kernels."""
    noise = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    points = describe(np.asarray(cv2.resize(noise, (128, 128))), 100)
    lookup.guesses([lookup.PointTable(points, np.zeros(len(points), np.int32))], points)
