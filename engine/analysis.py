"""Arrays to fixations and features in one call, through the same nodes as a live run."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from engine import session, tables
from engine.arrays import Floats
from engine.errors import UserError
from engine.graph import Graph, Spec, convert
from engine.importing import with_ticks
from engine.messages import Event, Gaze, Input, Reading
from engine.node import Node, Run
from engine.replay import replay, warn
from engine.screen import Screen

CHUNK = 16_384  # samples; what the nodes make of them then stays in the processor's cache


class Analysis(NamedTuple):
    readings: pa.Table
    fixations: pa.Table


class Collect(Node):
    takes = (Reading,)

    def start(self, run: Run) -> None:
        self.readings: list[Reading] = []

    def process(self, message: Reading) -> tuple[()]:
        self.readings.append(Reading(message.row, message.fixations, message.trail[:0].copy(), message.dwell_s))
        return ()


def analyze(
    t_s: ArrayLike,
    x_px: ArrayLike,
    y_px: ArrayLike,
    screen: Screen,
    events: Iterable[Event] = (),
    detector: str | Mapping[str, Any] | None = None,
    preset: str = "cxr",
) -> Analysis:
    """Detect fixations, and compute each reading's features and quality.

    `t_s` is (n,) in seconds; `x_px` and `y_px` are (n,), or (n, 2) for two eyes, in screen pixels from the
    top left, and NaN where there is no gaze. Without `events` all is one reading of the whole screen.
    `detector` is a name, or settings as in a graph file: `{"use": "ivt", "threshold_deg_s": 20}`.
    """
    t, x, y = (np.asarray(values, np.float64) for values in (t_s, x_px, y_px))
    if t.ndim != 1 or x.shape != y.shape or x.shape not in (t.shape, (len(t), 1), (len(t), 2)):
        raise UserError(f"t_s must be (n,), and x_px and y_px (n,) or (n, 2). Found {t.shape}, {x.shape}, {y.shape}.")
    settings = {"use": detector} if isinstance(detector, str) else dict(detector or {})
    steps: dict[str, dict[str, Any]] = {
        "journal": {},
        "samples": {},
        "fixations": {"use": "adaptive", **settings},
    }
    steps |= {"readings": {}, "dwell": {"preset": preset}, "features": {}, "quality": {}}
    steps["collect"] = {"use": f"{__name__}:Collect"}
    graph = Graph({}, convert(msgspec.structs.asdict(screen), Screen, "Screen"))
    for name, keys in steps.items():
        graph.nodes[name] = Spec(keys.pop("use", name), list(graph.nodes)[-1:], "main", keys)

    header = session.prepare(graph, "arrays", "file", Path(), None, False, warn)
    ordered = sorted(events, key=lambda event: event.t_s) or _whole_screen(t, screen)
    collected = replay(header, with_ticks(_chunks(t, x, y, ordered)), Path(), None, warn)["collect"]
    assert isinstance(collected, Collect)
    rows = [reading.row for reading in collected.readings]
    return Analysis(
        tables.row_table(rows, tables.schemas(graph)["readings"]), tables.fixation_table(collected.readings)
    )


def _whole_screen(t: Floats, screen: Screen) -> list[Event]:
    if not len(t):
        return []
    size = screen.size_px
    start_s, end_s = np.nanmin(t), np.nanmax(t)
    shown = Event.of(start_s, "image_on", image_id="screen", size_px=size, rect_px=(0, 0, *size))
    return [shown, Event.of(np.nextafter(end_s, np.inf), "image_off")]


def _chunks(t: Floats, x: Floats, y: Floats, events: list[Event]) -> Iterator[Input]:
    yield from events
    for first in range(0, len(t), CHUNK):
        part = slice(first, first + CHUNK)
        eyes_px = np.stack((x[part], y[part]), axis=-1)
        yield Gaze(t[part].copy(), np.ascontiguousarray(eyes_px.reshape(len(eyes_px), -1, 2)))
