"""Arrays to fixations and features in one call, through the same nodes as a live run."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from engine import tables
from engine.arrays import Floats
from engine.errors import UserError
from engine.graph import Graph, Spec, convert
from engine.messages import Classified, Event, Message, Reading, Tick
from engine.node import Node, Run
from engine.replay import warn
from engine.screen import Screen
from engine.threads import mapped

CHUNK = 98_304  # samples: enough to hide the cost of a call, and few enough for the processor's cache


class Analysis(NamedTuple):
    readings: pa.Table
    fixations: pa.Table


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
    steps: dict[str, dict[str, Any]] = {"samples": {}, "fixations": {"use": "adaptive", **settings}}
    steps |= {"readings": {"trail": False}, "dwell": {"preset": preset}, "features": {}, "quality": {}}
    graph = Graph({}, convert(msgspec.structs.asdict(screen), Screen, "Screen"))
    nodes: list[Any] = []
    for name, keys in steps.items():
        graph.nodes[name] = Spec(keys.pop("use", name), list(graph.nodes)[-1:], "main", keys)
        nodes.append(node := graph.build(name))
        run = Run(name, graph, "arrays", "file", Path(), None, None, warn, warn)
        node.start(replace(run, gathered=node.gather(run)))

    samples, fixations, *rest = nodes
    messages = _with_events(_judged(samples.process_columns, fixations, t, x, y), events, screen)
    for node in rest:
        messages = _through(node, messages)
    readings = [message for message in messages if isinstance(message, Reading)]
    schema = tables.schema_of({name: kind for node in nodes for name, kind in node.columns.items()})
    return Analysis(tables.row_table([reading.row for reading in readings], schema), tables.fixation_table(readings))


def _judged(
    tidy: Callable[..., list[Message]], detector: Node, t: Floats, x: Floats, y: Floats
) -> Iterator[list[Message]]:
    """The detector's messages for each chunk. In a long recording they are made ahead, in a second thread."""
    columns = (t, x, y) if x.ndim == 2 else (t, x[:, None], y[:, None])

    def judge(first: int) -> list[Message]:
        # Kernels would compile anew for strided or read-only arrays.
        messages = tidy(*(np.require(column[first : first + CHUNK], None, ("C", "A", "W")) for column in columns))
        return [judged for message in messages for judged in detector.process(message)]

    starts = range(0, len(t), CHUNK)
    yield from mapped(judge, starts) if len(starts) > 1 else map(judge, starts)
    yield list(detector.finish())


def _with_events(chunks: Iterable[list[Message]], events: Iterable[Event], screen: Screen) -> Iterator[Message]:
    """All events come first, so that no gaze need wait for one."""
    ordered, end_s, size = sorted(events, key=lambda event: event.t_s), None, screen.size_px
    yield from ordered
    for chunk in chunks:
        judged = [message for message in chunk if isinstance(message, Classified)]
        if judged and not ordered and end_s is None:
            yield Event.of(judged[0].t_s[0], "image_on", image_id="screen", size_px=size, rect_px=(0, 0, *size))
        yield from chunk
        if judged:
            yield Tick(end_s := math.nextafter(judged[-1].t_s[-1], math.inf))
    if not ordered and end_s is not None:
        yield Event.of(end_s, "image_off")


def _through(node: Node, messages: Iterable[Message]) -> Iterator[Message]:
    for message in messages:
        if isinstance(message, node.takes):
            yield from node.process(message)
    yield from node.finish()
