"""From the points on the screen to guesses of which slice lies where. Every guess is checked afterwards."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from engine.arrays import Array, Ints, Records
from nodes.follow.points import N_VALUES, TURNS, UNIT
from nodes.jit import kernel

NEAREST = 4  # matches kept for each point, since neighbouring slices have similar points
MAX_DISTANCE = (0.5 * UNIT) ** 2
DOUBTED_BITS = 5
MAX_BUCKET = 400  # a fuller one holds a pattern that many images share, and is passed over
MIN_POINTS = 3
MAX_GROUPS = 48
# The values whose signs sort points into buckets. Those left out have much the same sign in every blob.
KEY_VALUES = np.array([8, 3, 10, 4, 9, 11, 5, 16, 13, 12, 17, 18, 25, 2, 22, 21, 6, 24, 26, 27])
# TURNS[_BETWEEN[a, b]] takes the screen to the image, if a point was turned by `a` there and by `b` in the image.
_BETWEEN = np.array([[np.argmin(abs(TURNS - b.T @ a).sum((1, 2))) for b in TURNS] for a in TURNS])


class Guess(NamedTuple):
    owner: int  # as given to the table
    to_image: Array  # (2, 3), from the screen's points to those of the owner
    at: Array  # (n, 2): the points on the screen that agree with it


class PointTable:
    def __init__(self, points: Records, owners: Ints) -> None:
        self._n_bits = int(np.clip(np.log2(len(points) + 1) - (2 if len(points) > 500_000 else 4), 0, len(KEY_VALUES)))
        keys = np.zeros(len(points), np.int32)
        for bit, column in enumerate(KEY_VALUES[: self._n_bits]):
            keys |= (points["values"][:, column] > 0).astype(np.int32) << bit
        order = np.argsort(keys)
        self._starts = np.concatenate([[0], np.bincount(keys, minlength=1 << self._n_bits).cumsum()])
        self._values, self._owners = points["values"][order], owners[order]
        self._places = np.column_stack([points[name][order] for name in ("x", "y", "size")])
        self._turns = points["turn"][order]

    def matches(self, seen: Records) -> Array:
        """Rows of group (owner and turn), weight, and then x, y and size on the screen and in the image."""
        values = np.ascontiguousarray(seen["values"])
        best, distances = _nearest(values, self._values, self._starts, KEY_VALUES[: self._n_bits])
        own = np.nonzero(best >= 0)[0]
        seen, other = seen[own], best[best >= 0]
        groups = 8 * self._owners[other].astype(np.int64) + _BETWEEN[seen["turn"], self._turns[other]]
        weights = (1 - distances[best >= 0] / MAX_DISTANCE) ** 2
        return np.column_stack([groups, weights, seen["x"], seen["y"], seen["size"], self._places[other]])


def guesses(tables: Sequence[PointTable], seen: Records) -> list[Guess]:
    """The most likely first."""
    matches = np.concatenate([np.empty((0, 8)), *(table.matches(seen) for table in tables)])
    groups, members = np.unique(matches[:, 0].astype(np.int64), return_inverse=True)
    found = [
        (weight, Guess(int(groups[group]) // 8, to_image, at))
        for group in np.argsort(-np.bincount(members, matches[:, 1]))[:MAX_GROUPS]
        for weight, to_image, at in _placements(matches[members == group], TURNS[groups[group] % 8])
    ]
    return [guess for _, guess in sorted(found, key=lambda each: -each[0])]


def _placements(matches: Array, turn: Array) -> Iterator[tuple[float, Array, Array]]:
    """There may be several, since one slice can be in several panes."""
    while len(matches) >= MIN_POINTS:
        turned, image = matches[:, 2:4] @ turn.T, matches[:, 5:7]
        agree = _largest_agreement(turned, image.copy(), matches[:, 7] / matches[:, 4], matches[:, 7].copy())
        at, turned, image = matches[agree, 2:4], turned[agree], image[agree]
        if len(set(at[:, 0].tolist())) < MIN_POINTS:
            return
        scale = np.sqrt(image.var(0).sum() / turned.var(0).sum())
        shift = (image - scale * turned).mean(0)
        yield float(matches[agree, 1].sum()), np.column_stack([scale * turn, shift]), at
        matches = matches[~agree]


@kernel
def _largest_agreement(screen: Array, image: Array, scales: Array, sizes: Array) -> Array:
    """Which matches fit one scale and shift. Pairs of matches propose them."""
    n = len(scales)
    best, most = np.zeros(n, np.bool_), 0
    for trial in range(min(n * n, 600)):
        a, b = trial % n, (trial // n + trial * 7 + 1) % n if n > 24 else trial // n
        apart = np.hypot(screen[a, 0] - screen[b, 0], screen[a, 1] - screen[b, 1])
        scale = np.hypot(image[a, 0] - image[b, 0], image[a, 1] - image[b, 1]) / apart
        if not (0.8 < scale / scales[a] < 1.25 and 0.8 < scale / scales[b] < 1.25):
            continue
        agree, count = np.zeros(n, np.bool_), 0
        for i in range(n):
            dx = image[i, 0] - image[a, 0] - scale * (screen[i, 0] - screen[a, 0])
            dy = image[i, 1] - image[a, 1] - scale * (screen[i, 1] - screen[a, 1])
            agree[i] = dx * dx + dy * dy < (0.7 * sizes[i]) ** 2 and 0.8 < scale / scales[i] < 1.25
            count += agree[i]
        if count > most:
            best, most = agree, count
    return best


@kernel
def _nearest(queries: Ints, values: Ints, starts: Ints, key_values: Ints) -> tuple[Ints, Array]:
    """For each query the NEAREST rows of `values`, or -1. It looks in the buckets that its weakest signs could mean."""
    best, distances = np.full((len(queries), NEAREST), -1), np.full((len(queries), NEAREST), MAX_DISTANCE)
    doubted = np.zeros(min(DOUBTED_BITS, len(key_values)), np.int64)
    for q in range(len(queries)):
        query, key, taken = queries[q], 0, 0
        for bit in range(len(key_values)):
            key |= (query[key_values[bit]] > 0) << bit
        for k in range(len(doubted)):
            least = 1000
            for bit in range(len(key_values)):
                if not taken >> bit & 1 and abs(query[key_values[bit]]) < least:
                    least, doubted[k] = abs(query[key_values[bit]]), 1 << bit
            taken |= doubted[k]
        for flips in range(1 << len(doubted)):
            bucket = key
            for k in range(len(doubted)):
                bucket ^= doubted[k] * (flips >> k & 1)
            if starts[bucket + 1] - starts[bucket] > MAX_BUCKET:
                continue
            for row in range(starts[bucket], starts[bucket + 1]):
                distance = np.int32(0)
                for i in range(N_VALUES):
                    step = np.int16(np.int16(query[i]) - np.int16(values[row, i]))
                    distance = np.int32(distance + np.int32(step) * np.int32(step))
                k = NEAREST - 1
                if distance < distances[q, k]:
                    while k and distance < distances[q, k - 1]:
                        best[q, k], distances[q, k], k = best[q, k - 1], distances[q, k - 1], k - 1
                    best[q, k], distances[q, k] = row, distance
    return best, distances
