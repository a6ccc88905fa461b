"""Masks from a reader who follows each lesion's border with the eyes (after Stember et al. 2019).

Gaze is reduced to stops, the stretches of stops that go round something are the traces, and each trace
is moved onto the image's edges. Points are complex numbers, x + iy, in degrees from the image's corner.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d, median_filter, percentile_filter

from engine.arrays import Bools, Floats
from engine.messages import Reading

Points = NDArray[np.complex128]
Weights = NDArray[np.float32]

ASSUMED_IMAGE_DEG = 30.0  # the image's longer side, where the input has no degrees
STOP_DEG = 0.3  # gaze that moves farther than this, or than its own noise, starts a new stop
SEARCH_STEP_DEG = 3.0  # a loop with steps this long scores half
MAX_LOOPS, MAX_LOOP_STOPS = 100, 300
# What a loop must score; a regular one of n stops gets about n. Marks or the reader's label promise one.
PROMISED_SCORE, FIRST_SCORE, FURTHER_SCORE = 0.1, 2.5, 4.0

N_VERTICES = 64
CUT_DEG = 0.12  # how far inside the border a trace runs, because the eye cuts corners
OFFSET_DEG, MAX_OFFSET_DEG = 0.45, 1.3  # the calibration error's spread per axis, and its limit
SLACK_DEG = 0.17  # how far a vertex of a perfectly even trace is expected to be from the border
EDGE_WEIGHT, EVIDENCE = 2.2, 0.3  # an edge's worth at one vertex; vertices are far from independent
EDGE_FOOT_DEG = 0.05  # experts draw where a lesion has faded out, not where it fades fastest
CELLS_PER_DEG = 14.0  # edges are sought at this resolution, whatever the image's


def trace_mask(reading: Reading, size_px: tuple[int, int], image: NDArray[np.uint8] | None) -> Bools:
    """What the reader traced, of shape (height, width). Empty if the gaze holds no trace."""
    rows = reading.fixations  # a zoom after the trace must not change the mask that the reader accepted
    scales = rows["image_px_per_deg"][rows["tracing"] == rows["tracing"].any()]
    scales = scales[scales > 0]
    px_per_deg = float(np.median(scales)) if len(scales) else max(size_px) / ASSUMED_IMAGE_DEG
    mask = np.zeros(size_px[::-1], np.uint8)
    traced: list[NDArray[np.float32]] = []
    for loop in _traces(reading, np.divide(size_px, px_per_deg)):
        centre = loop.mean()
        if any(cv2.pointPolygonTest(other, (centre.real, centre.imag), False) > 0 for other in traced):
            continue  # another lap of the same lesion
        border = _smooth(loop)
        traced.append(_xy(border).astype(np.float32))
        if image is not None:
            border = _snap(border, SLACK_DEG + 0.6 * _roughness_deg(loop, border), image, px_per_deg)
        cv2.fillPoly(mask, [np.rint((_xy(border) * px_per_deg - 0.5) * 16).astype(np.int32)], 1, shift=4)
    return mask.view(np.bool_)


# Finding the traces.


def _traces(reading: Reading, size_deg: Floats) -> Iterator[Points]:
    if len(reading.trail):
        rows, trace = reading.trail, reading.trail["trace"]
    else:
        rows, tracing = reading.fixations, reading.fixations["tracing"].astype(int)
        trace = np.cumsum(np.diff(tracing, prepend=0) > 0) * tracing
    points = rows["x"] * size_deg[0] + 1j * rows["y"] * size_deg[1]
    near = np.maximum(np.abs(rows["x"] - 0.5), np.abs(rows["y"] - 0.5)) < 0.6  # lesions may touch the frame
    for number in np.unique(trace[trace > 0]) if trace.any() else [0]:
        part = near & (trace == number)
        stops = _stops(rows["t_s"][part], points[part]) if len(reading.trail) else points[part]
        promised = number > 0 or reading.row.get("reader_label") == 1
        yield from _loops(_without_strays(stops), PROMISED_SCORE if promised else FIRST_SCORE)


def _stops(t_s: Floats, points: Points) -> Points:
    """One point per fixation or short piece of a glide. A detector would merge or reject the fine ones."""
    if len(points) < 3:
        return points
    interval_s = np.median(np.diff(t_s))
    radius_deg = max(STOP_DEG, 0.8 * float(np.median(np.abs(np.diff(points)))))
    width = 2 * round(0.03 / interval_s) + 1
    x, y = (median_filter(axis, width, mode="nearest") for axis in (points.real, points.imag))
    points = x + 1j * y
    starts, total, n = [0], 0j, 0
    for i, point in enumerate(points.tolist()):
        if n and abs(point - total / n) > radius_deg:
            starts.append(i)
            total, n = 0j, 0
        total, n = total + point, n + 1
    counts = np.diff(starts, append=len(points))
    stops = np.asarray(np.add.reduceat(points, starts) / counts, np.complex128)
    steps_deg = np.abs(np.diff(stops, prepend=stops[0], append=stops[-1]))
    dwell_s = counts * interval_s
    in_saccade = (dwell_s < 0.06) & (np.maximum(steps_deg[1:], steps_deg[:-1]) > 30 * dwell_s)
    return stops[~in_saccade]


def _without_strays(stops: Points) -> Points:
    """Drop glances: up to three stops, reached and left by long jumps, after which the path carries on."""
    if len(stops) < 5:
        return stops
    steps = np.abs(np.diff(stops))
    usual = percentile_filter(steps, 30, 11, mode="mirror").clip(0.5)  # low, because each glance adds two jumps
    keep = np.ones(len(stops), bool)
    for n in (1, 2, 3):
        away, bridge = np.minimum(steps[:-n], steps[n:]), np.abs(stops[n + 1 :] - stops[: -n - 1])
        for i in np.flatnonzero((away > 2 * usual[:-n]) & (away > 1.2 * bridge) & (bridge < 4 * usual[:-n])):
            keep[i + 1 : i + 1 + n] = False
    return stops[keep]


def _loops(stops: Points, least: float) -> Iterator[Points]:
    """Stretches of stops that enclose much area in short, even steps: best first, and of positive area.

    The score is 4π·area / Σ step², with the step that closes the loop. It does not depend on size or speed,
    and falls sharply when a stretch takes in a jump of the search or leaves out a part of the border.
    """
    if len(stops) < 3:
        return
    first = np.arange(len(stops))[:, None]
    last = np.minimum(first + np.arange(2, min(len(stops), MAX_LOOP_STOPS)), len(stops) - 1)
    swept = np.append(0, (stops[:-1].conj() * stops[1:]).imag).cumsum()
    squares = np.append(0, np.abs(np.diff(stops)) ** 2).cumsum()
    area = (swept[last] - swept[first] + (stops[last].conj() * stops[first]).imag) / 2
    cost = squares[last] - squares[first] + np.abs(stops[last] - stops[first]) ** 2
    score = 4 * np.pi * np.abs(area) / (cost + 1e-3) / (1 + cost / (last - first + 1) / SEARCH_STEP_DEG**2)
    for _ in range(MAX_LOOPS):
        i, k = np.unravel_index(score.argmax(), score.shape)
        if score[i, k] < least:
            return
        j = last[i, k]
        loop = stops[i : j + 1]
        if abs(area[i, k]) > 1.3 * cv2.contourArea(cv2.convexHull(_xy(loop).astype(np.float32))):
            spare = len(loop) // 8  # it goes round more than once, so look for a single lap
            score[(first <= i + spare) & (last >= j - spare)] = 0
            continue
        yield loop if area[i, k] > 0 else loop[::-1]
        score[(first < j) & (last > i)] = 0
        least = FURTHER_SCORE


def _smooth(loop: Points) -> Points:
    """Evenly spaced vertices on a smooth closed curve through the stops."""
    closed = np.append(loop, loop[0])
    along = np.append(0, np.abs(np.diff(closed))).cumsum()
    polygon = np.interp(np.linspace(0, along[-1], N_VERTICES, endpoint=False), along, closed)
    sigma = min(0.45 / along[-1] + 0.4 / len(loop), 0.08) * N_VERTICES
    border: Points = gaussian_filter1d(polygon, sigma, mode="wrap")
    border += gaussian_filter1d(polygon - border, sigma, mode="wrap")  # smoothing alone would shrink it
    return border + CUT_DEG * _normals(border)


def _roughness_deg(loop: Points, border: Points) -> float:
    nearest = np.abs(loop[:, None] - border).argmin(axis=1)
    return float(np.abs(((loop - border[nearest]) / _normals(border)[nearest]).real).mean())


# Moving a trace onto the image's edges.


def _snap(border: Points, slack_deg: float, image: NDArray[np.uint8], px_per_deg: float) -> Points:
    """The expected border, given the trace and the image.

    The unknowns are one offset of the whole trace, whether the lesion is brighter or darker than its
    surroundings, and a shift of each vertex along its normal. Neighbours shift alike, so the shifts are a
    Markov chain, which is summed out exactly for every offset. Where there is no edge, the trace stays.
    """
    length_deg = np.abs(border - np.roll(border, 1)).sum()
    band_deg = min(3.5 * slack_deg, length_deg / 9)  # on a small lesion, stop short of the centre
    corner, cell_deg, gradient = _edges(image, px_per_deg, border, MAX_OFFSET_DEG + band_deg)
    steps = 2 * np.arange(-(n := int(MAX_OFFSET_DEG / cell_deg / 2)), n + 1)
    offsets: Points = (steps + 1j * steps[:, None]).ravel() * complex(cell_deg)
    offsets = offsets[np.abs(offsets) <= MAX_OFFSET_DEG]
    shifts = np.arange(-(n := int(band_deg / cell_deg) + 1), n + 1) * cell_deg
    normals = _normals(border)

    def index(points: Points) -> NDArray[np.int64]:
        return np.rint(_xy(points) / cell_deg).astype(np.int64) @ (1, gradient.shape[1])

    # Axes: vertex, shift, and offset (first for a dark lesion, then again for a bright one).
    cells = index(border[:, None] - corner + np.outer(normals, shifts))[..., None] + index(offsets)
    outwards = (gradient.take(cells) * normals.conj().astype(np.complex64)[:, None, None]).real
    edge = np.concatenate([outwards, -outwards], axis=2).clip(0)
    offsets = np.tile(offsets, 2)
    prior = (-0.12 * (shifts[:, None] / slack_deg) ** 2).astype(np.float32)
    fit = np.exp(EDGE_WEIGHT * edge + prior)
    bend = np.exp(-((shifts - shifts[:, None]) ** 2) / (0.2 * length_deg / N_VERTICES)).astype(np.float32)

    forward, evidence = _sweep(fit, bend)
    log_odds = EVIDENCE * evidence - 0.5 * np.abs(offsets / OFFSET_DEG) ** 2
    best = np.argsort(log_odds)[-24:]
    odds = np.exp(log_odds[best] - log_odds.max())
    backward = _sweep(fit[::-1, :, best], bend)[0][::-1]
    belief = forward[..., best] * fit[..., best] * backward
    shift = shifts @ (belief / belief.sum(axis=1, keepdims=True))
    moves = offsets[best] + normals[:, None] * (shift + EDGE_FOOT_DEG)
    snapped: Points = border + moves @ odds / odds.sum()
    return snapped


def _edges(
    image: NDArray[np.uint8], px_per_deg: float, border: Points, reach_deg: float
) -> tuple[complex, float, NDArray[np.complex64]]:
    """The gradient on a grid around the border: where its first cell lies, the size of a cell, and the grid.

    Its length saturates at 1, so that bone does not outshine a faint lesion beside it.
    """
    low, extent = _xy(border).min(axis=0), np.ptp(_xy(border), axis=0)
    cell_deg = max(1 / CELLS_PER_DEG, extent.max() / 400)
    margin = reach_deg + 4 * cell_deg
    to_image = np.column_stack([np.eye(2) * cell_deg * px_per_deg, (low - margin) * px_per_deg - 0.5])
    size = ((extent + 2 * margin) / cell_deg).astype(int).tolist()
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    crop = cv2.warpAffine(image, to_image, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    grey = cv2.GaussianBlur(np.atleast_3d(crop).mean(axis=2, dtype=np.float32), (0, 0), 1.2)
    gradient = cv2.Sobel(grey, -1, 1, 0) + 1j * cv2.Sobel(grey, -1, 0, 1)
    length = np.abs(gradient)
    return complex(*(low - margin)), cell_deg, (gradient / (length + 2 * length.mean() + 2)).astype(np.complex64)


def _sweep(fit: Weights, bend: Weights) -> tuple[Weights, Floats]:
    """The forward algorithm: what the earlier vertices say of each one's shift, and the log evidence."""
    said, evidence = np.empty_like(fit), np.zeros(fit.shape[2])
    state = np.ones_like(fit[0])
    for vertex in range(-12, N_VERTICES):  # the run-up closes the ring
        said[vertex] = bend @ state + 1e-12
        state = said[vertex] * fit[vertex]
        total = state.sum(axis=0)
        state /= total
        if vertex >= 0:
            evidence += np.log(total)
    return said, evidence


def _normals(border: Points) -> Points:
    """Outward unit normals of a border of positive area."""
    tangent = gaussian_filter1d(np.roll(border, -1) - np.roll(border, 1), 2, mode="wrap")
    normals: Points = -1j * np.exp(1j * np.angle(tangent))
    return normals


def _xy(points: Points) -> Floats:
    return np.stack([points.real, points.imag], axis=-1)
