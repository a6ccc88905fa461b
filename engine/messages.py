"""Everything that travels between nodes, in the order of the data path.

Times are seconds on the recording's clock, and missing gaze is NaN. Several nodes may be handed the
same message, so none changes one in place.
"""

import copy
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Self

import msgspec
import numpy as np

from engine.arrays import Codes, Floats, Ints, Records


class Message(msgspec.Struct, tag=True, array_like=True):
    """Base of all messages. Fields are plain data or numpy arrays."""


# Raw input: what sources and file readers emit, and the journal keeps.


class Gaze(Message):
    """Tracker samples as they arrived: possibly repeated, disordered or with holes."""

    t_s: Floats  # (n,)
    eyes_px: Floats  # (n, eyes, 2): screen x and y of one eye, or of the left and then the right eye


class Sample(Message):
    """A live sample that came alone, as plain floats, which are published sooner. The journal makes `Gaze` of it."""

    t_s: float
    eyes_px: list[float]  # x and y of each eye in turn


def joined(parts: Iterable[Gaze | Sample]) -> Iterator[Gaze]:
    """The same gaze in fewer messages."""
    for (single, _), group in itertools.groupby(parts, _form):
        t_s, eyes_px = zip(*map(msgspec.structs.astuple, group), strict=True)
        join = np.array if single else np.concatenate
        yield Gaze(times := join(t_s), join(eyes_px).reshape(len(times), -1, 2))


def _form(part: Gaze | Sample) -> tuple[bool, int]:
    return (True, len(part.eyes_px)) if isinstance(part, Sample) else (False, part.eyes_px.shape[1])


class Event(Message):
    """One viewer event, still as the JSON text that was sent (see `engine.events`)."""

    t_s: float
    text: str

    @classmethod
    def of(cls, t_s: float, event: str, **keys: object) -> Self:
        return cls(float(t_s), msgspec.json.encode({"event": event, **keys}).decode())


class Tick(Message):
    """A promise that no gaze or event stamped before `t_s` is still on its way."""

    t_s: float
    stalled: bool = False  # gaze has stopped, so nobody should wait for its next sample


class Fault(Message):
    """Something was wrong with the input; each reading that overlaps the interval gets `flag`."""

    start_s: float
    end_s: float
    flag: str


class Look(Message):
    """One reading from a fixation table, which needs no detection."""

    image_id: str
    x: Floats  # 0-1 of the image
    y: Floats
    duration_s: Floats
    start_s: Floats | None = None
    reader_id: str | None = None
    size_px: tuple[int, int] | None = None
    label: int | None = None
    fixation_id: Floats | None = None  # neighbouring rows that agree in it are pieces of one fixation


Input = Gaze | Event | Tick | Fault | Look

# Analysis.

OTHER, FIXATING, NEW_FIXATION = 0, 1, 2


class Samples(Message):
    """Gaze with one position per sample and strictly rising times."""

    t_s: Floats
    x_px: Floats
    y_px: Floats
    n_rows: Ints  # raw rows behind each sample: 1, plus the repeated or disordered ones before it


class Classified(Samples):
    """Samples that a detector has judged."""

    kind: Codes  # OTHER, FIXATING, or NEW_FIXATION where a fixation starts straight after another


# One row per fixation, or per piece of one that a view change cut. Pieces share a `fixation_id`.
FIXATION = np.dtype(
    [
        ("fixation_id", "i8"),
        ("start_s", "f8"),  # first sample
        ("end_s", "f8"),  # last sample
        ("duration_s", "f8"),  # end - start + one sample interval
        ("x", "f8"),  # 0-1 of the image, from its top left corner
        ("y", "f8"),
        ("x_screen_px", "f8"),  # NaN for fixation tables
        ("y_screen_px", "f8"),
        ("image_px_per_deg", "f8"),  # NaN for fixation tables
        ("on_image", "?"),
        ("tracing", "?"),  # between trace_on and trace_off
    ]
)

# Valid gaze inside the viewport, fixating or not, thinned to at most 120 samples a second.
# `trace` counts the reading's trace_on events so far, and is 0 outside a trace.
TRAIL = np.dtype([("t_s", "f8"), ("x", "f8"), ("y", "f8"), ("trace", "i8")])


class Fixations(Message):
    """Fixations of one reading, emitted while it is still open."""

    reading_id: str
    image_id: str
    slice: int | None
    rows: Records  # FIXATION


class Scanpath(Message):
    """A finished reading of one image or slice, before its dwell is counted."""

    row: dict[str, Any]
    fixations: Records  # FIXATION, in time order, on the image or not
    trail: Records  # TRAIL; empty for fixation tables


class Reading(Message):
    """A finished reading. `row` is its row of the `readings` table, to which each node adds columns."""

    row: dict[str, Any]
    fixations: Records
    trail: Records
    dwell_s: Floats  # (G, G); rows are y

    def with_columns(self, **columns: Any) -> Self:
        reading = copy.copy(self)
        reading.row = self.row | columns
        return reading


class Row(Message):
    """A row of one of a node's own `tables`. It is stored in STUDY/<topic>s and published under `topic`."""

    topic: str
    values: dict[str, Any]


# The state of a live run. Not journalled, so no result may depend on it.


class Stream(Message):
    """How gaze arrived over the last half second."""

    name: str
    rate_hz: float  # measured from timestamps; 0 while the stream is stalled
    valid_share: float  # holes included
    lag_s: float  # from capture to arrival


class Health(Message):
    """How one process is keeping up."""

    process: str
    nodes: list[str]  # those still running
    busy: str | None  # the node at work
    lag_s: float  # how long messages waited for it
    latency_s: dict[str, tuple[float, float]] = {}  # by node: its median and longest time over a message, of late


class Status(Message):
    """Sent twice a second to each node that takes it, whatever its inputs."""

    stream: Stream | None
    health: list[Health]
    alarms: dict[str, str]  # kind -> text, for as long as it holds
    warnings: list[str]  # the latest that nodes gave
