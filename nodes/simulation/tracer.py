"""A simulated reader who finds each lesion and then follows its border, as in Stember et al. 2019."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from engine.arrays import Bools, Floats
from engine.messages import Event, Gaze
from engine.screen import Screen
from nodes.simulation.eye import Flaws, SimulatedEye
from nodes.simulation.reader import fixation_durations_s, search
from nodes.simulation.session import GAP_S, READER_ID, fit, rest

# A 30-inch monitor, as in the paper.
SCREEN = Screen((2560, 1600), (641, 401), 600)


class Tracer(NamedTuple):
    """How a reader traces, and how well the tracker follows."""

    step_deg: float = 1.0  # along the border
    glide_deg_s: float | None = None  # follow the border smoothly at this speed, instead of in saccades
    scatter_deg: float = 0.12  # standard deviation of where each step lands
    corner_deg: float = 0.3  # the border is smoothed over this length, which cuts its corners
    laps: tuple[float, float] = (0.95, 1.15)
    stray_share: float = 0.0  # of steps that a glance elsewhere follows
    noise_deg: float = 0.15
    offset_deg: float = 0.5  # in a new direction for each image


def trace(
    lesions: Iterable[tuple[str, Bools]],
    screen: Screen = SCREEN,
    tracer: Tracer = Tracer(),  # noqa: B008
    *,
    rate_hz: float = 60,
    seed: int = 0,
    marked: bool = False,
) -> Iterator[Gaze | Event]:
    """One reading for each image id and true mask: a search, a trace of each lesion, a last look around.

    The image fills the screen. `marked` adds `trace_on` and `trace_off` to the very same gaze.
    """
    rng = np.random.default_rng(seed)
    eye = SimulatedEye(screen, rate_hz, Flaws(tracer.noise_deg), rng)
    for image_id, mask in lesions:
        size_px = mask.shape[1], mask.shape[0]
        rect_px = fit(size_px, screen, share=1)
        offset_deg = tracer.offset_deg * np.exp(2j * np.pi * rng.random())
        eye.flaws = eye.flaws._replace(offset_deg=(offset_deg.real, offset_deg.imag))
        eye.hold(GAP_S)
        yield eye.record()
        keys = {"image_id": image_id, "size_px": size_px, "rect_px": rect_px.tolist()}
        yield Event.of(eye.t_s, "image_on", **keys, reader_id=READER_ID)
        _look_around(eye, mask, rect_px, int(rng.integers(3, 9)), rng)
        borders, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        for border in borders:
            border_px = rect_px[:2] + (border[:, 0] + 0.5) / size_px * rect_px[2:]
            stops_px = _stops(border_px, tracer, screen.px_per_deg, rng)
            eye.saccade(stops_px[0])
            if marked:
                yield from (eye.record(), Event.of(eye.t_s, "trace_on"))
            _follow(eye, stops_px, tracer, rng)
            if marked:
                yield from (eye.record(), Event.of(eye.t_s, "trace_off"))
        _look_around(eye, mask, rect_px, int(rng.integers(0, 3)), rng)
        yield from (eye.record(), Event.of(eye.t_s, "image_off", label=int(mask.any())))
    yield rest(eye)


def _look_around(eye: SimulatedEye, mask: Bools, rect_px: Floats, n_fixations: int, rng: np.random.Generator) -> None:
    for x, y, duration_s in zip(*search(mask, rng, n_fixations=n_fixations), strict=True):
        eye.saccade(rect_px[:2] + rect_px[2:] * (x, y))
        eye.hold(duration_s)


def _stops(border_px: Floats, tracer: Tracer, px_per_deg: float, rng: np.random.Generator) -> Floats:
    """Where the eye lands on its way round, from any point and in either direction."""
    length_deg = max(cv2.arcLength(border_px.astype(np.float32), closed=True) / px_per_deg, 0.1)
    rounding = min(tracer.corner_deg / length_deg, 0.06) * len(border_px)
    border_px = gaussian_filter1d(border_px, max(rounding, 0.1), axis=0, mode="wrap")
    laps = rng.uniform(*tracer.laps)
    steps = rng.lognormal(0, 0.25, round(laps * max(length_deg / tracer.step_deg, 6)))
    lap = rng.random() + rng.choice([-1, 1]) * laps * np.append(0, steps).cumsum() / steps.sum()
    stops_px: Floats = border_px[(lap * len(border_px)).astype(int) % len(border_px)]
    return stops_px + rng.normal(0, tracer.scatter_deg * px_per_deg, stops_px.shape)


def _follow(eye: SimulatedEye, stops_px: Floats, tracer: Tracer, rng: np.random.Generator) -> None:
    eye.hold(0.25)
    for stop_px, duration_s in zip(stops_px[1:], fixation_durations_s(rng, len(stops_px) - 1), strict=True):
        if tracer.glide_deg_s:
            eye.glide(stop_px, eye.distance_deg(stop_px) / tracer.glide_deg_s)
        else:
            eye.saccade(stop_px)
            eye.hold(duration_s * min(tracer.step_deg, 1))  # finer steps come faster
        if rng.random() < tracer.stray_share:
            away = rng.uniform(2, 8) * eye.screen.px_per_deg * np.exp(2j * np.pi * rng.random())
            eye.saccade(np.add(stop_px, (away.real, away.imag)))
            eye.hold(0.2)
            if tracer.glide_deg_s:
                eye.saccade(stop_px)
