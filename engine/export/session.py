"""A journal's raw input, in blocks of bounded size, and the readings that it shows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from engine import events, journal
from engine.arrays import Floats
from engine.messages import Event, Fault, Gaze, Look

BLOCK_ROWS = 32_768
LATE_S = 1.0  # more than either stream may lag


class Block(NamedTuple):
    t_s: Floats  # (n,), in the order of arrival
    eyes_px: Floats  # (n, eyes, 2)
    notes: list[Event | Fault]


@dataclass
class Shown:
    """The time for which one image was on the screen."""

    start_s: float
    end_s: float
    image_id: str
    reader_id: str | None
    label: int | None = None


class Session:
    """Reads the journal once for its outline, so that gaze can then be placed by time, however late."""

    def __init__(self, path: Path) -> None:
        self._path = path
        header, messages = journal.read(path)
        self.id, self.origin, self.screen = header.session_id, header.origin, header.graph.screen
        self.eyes = 0  # stays 0 for a fixation table
        self._length = 0  # a live journal grows meanwhile
        changes = []
        for message in messages:
            if isinstance(message, Look):  # a fixation table, which holds nothing else
                break
            self._length += 1
            if isinstance(message, Gaze) and len(message.t_s):
                self.eyes = max(self.eyes, message.eyes_px.shape[1])
            elif isinstance(message, Event) and isinstance(e := _parse(message), events.ImageOn | events.ImageOff):
                changes.append((message.t_s, e))
        self.shown: list[Shown] = []
        for t_s, event in sorted(changes, key=lambda change: change[0]):
            if self.shown and self.shown[-1].end_s == math.inf:
                self.shown[-1].end_s = t_s
                self.shown[-1].label = getattr(event, "label", None)
            if isinstance(event, events.ImageOn):
                self.shown.append(Shown(t_s, math.inf, event.image_id, event.reader_id))

    def blocks(self) -> Iterator[Block]:
        """An event is in the same block as the gaze around it, whichever of them came late."""
        gaze, notes, rows = [Gaze(np.empty(0), np.empty((0, self.eyes, 2)))], [], 0
        for message in islice(journal.read(self._path)[1], self._length):
            if isinstance(message, Gaze) and len(message.t_s):
                gaze.append(message)
                rows += len(message.t_s)
            elif isinstance(message, Fault | Event) and (note := _cleaned(message)):
                notes.append(note)
                rows += 1
            if rows >= BLOCK_ROWS:
                t_s, eyes_px = self._join(gaze)
                cut_s = t_s[-1] - LATE_S if len(t_s) else math.inf
                cut = max(np.flatnonzero(t_s < cut_s).max(initial=-1) + 1, len(t_s) - BLOCK_ROWS // 2)
                held = [isinstance(note, Event) and cut_s <= note.t_s for note in notes]
                yield Block(t_s[:cut], eyes_px[:cut], [n for n, h in zip(notes, held, strict=True) if not h])
                gaze, notes, rows = [Gaze(t_s[cut:], eyes_px[cut:])], list(compress(notes, held)), 0
        yield Block(*self._join(gaze), notes)

    def _join(self, gaze: list[Gaze]) -> tuple[Floats, Floats]:
        eyes = [g.eyes_px if g.eyes_px.shape[1] == self.eyes else g.eyes_px.repeat(2, axis=1) for g in gaze]
        return np.concatenate([g.t_s for g in gaze]), np.concatenate(eyes)


def _cleaned(note: Event | Fault) -> Event | Fault | None:
    """Events are written anew: other events and keys are a viewer's own, and may hold paths or names.

    A malformed event leaves one that is malformed too, so that its reading is flagged again when read back.
    """
    if isinstance(note, Fault):
        return note
    if event := _parse(note):
        return Event(note.t_s, events.to_json(event))
    return Event.of(note.t_s, "malformed") if math.isfinite(note.t_s) else None


def _parse(message: Event) -> events.ViewerEvent | None:
    try:
        return events.parse(message.text) if math.isfinite(message.t_s) else None
    except msgspec.DecodeError:
        return None
