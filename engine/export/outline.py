"""A journal's raw input, in blocks of bounded size, and the readings that it shows."""

import math
from collections.abc import Iterator
from itertools import compress, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from engine import events, journal
from engine.arrays import Floats
from engine.messages import Event, Fault, Gaze, Look
from engine.stage import Pane, Stage

BLOCK_ROWS = 32_768
LATE_S = 1.0  # more than either stream may lag


class Block(NamedTuple):
    gaze: Gaze  # in pixels, in the order of arrival, and with all of the session's eyes and channels
    notes: list[Event | Fault]


class Outline:
    """Reads the journal once for its outline, so that gaze can then be placed by time, however late."""

    def __init__(self, path: Path) -> None:
        self._path = path
        header, messages = journal.read(path)
        self.id, self.origin, self.screen = header.session_id, header.origin, header.graph.screen
        self.eyes = 0  # stays 0 for a fixation table
        self.channels: dict[str, int] = {}  # those that it has, with the most eyes that were measured
        self._length = 0  # a live journal grows meanwhile
        changes = []
        for message in messages:
            if isinstance(message, Look):  # a fixation table, which holds nothing else
                break
            self._length += 1
            if isinstance(message, Gaze) and len(message.t_s):
                self.eyes = max(self.eyes, message.eyes.shape[1])
                self.channels |= {k: max(v.shape[1], self.channels.get(k, 1)) for k, v in message.channels.items()}
            elif isinstance(message, Event) and isinstance(e := _parse(message), events.MayEndCase):
                changes.append((message.t_s, e))
        stage = Stage()
        opened = (stage.apply(t_s, event).opened for t_s, event in sorted(changes, key=lambda change: change[0]))
        self.shown: list[Pane] = list(filter(None, opened))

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
                t_s = (whole := self._join(gaze)).t_s
                cut_s = t_s[-1] - LATE_S if len(t_s) else math.inf
                cut = max(np.flatnonzero(t_s < cut_s).max(initial=-1) + 1, len(t_s) - BLOCK_ROWS // 2)
                held = [isinstance(note, Event) and cut_s <= note.t_s for note in notes]
                yield Block(whole.part(slice(cut)), [n for n, h in zip(notes, held, strict=True) if not h])
                gaze, notes, rows = [whole.part(slice(cut, None))], list(compress(notes, held)), 0
        yield Block(self._join(gaze), notes)

    def _join(self, gaze: list[Gaze]) -> Gaze:
        def widened(parts: list[Floats], eyes: int) -> Floats:
            return np.concatenate([part.repeat(eyes // part.shape[1], axis=1) for part in parts])

        channels = {
            name: widened([g.channels.get(name, np.full((len(g.t_s), 1), np.nan)) for g in gaze], eyes)
            for name, eyes in self.channels.items()
        }
        return Gaze(np.concatenate([g.t_s for g in gaze]), widened([g.eyes_px for g in gaze], self.eyes), channels)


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
    return events.parse_or_none(message.text) if math.isfinite(message.t_s) else None
