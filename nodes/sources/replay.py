"""Sends a recording or a fixation table through LSL, as if it were happening now."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

import numpy as np

from engine.errors import UserError
from engine.files import open_recording
from engine.files.recording import Recording
from engine.messages import Event, Gaze, Input, Look
from engine.node import Run
from nodes.simulation.session import enact
from nodes.sources.playback import Playback, RateHz


class Replay(Playback):
    origin = "file"

    file: str = ""
    time_unit: Literal["s", "ms", "us"] | None = None
    rate_hz: RateHz = 120.0  # of the samples made for a fixation table

    def gather(self, run: Run) -> None:
        if not self.file:
            raise UserError("The setting 'file' is missing. Give a recording or a fixation table.")
        recording = self._open(run)
        if recording.screen and recording.screen != run.graph.screen:
            run.notify("The recording's own screen geometry replaces that of the graph file.")
            run.graph.screen = recording.screen

    def messages(self) -> Iterable[Input]:
        messages = self._open(self._run).messages
        first = list(itertools.islice(messages, 1))
        messages = itertools.chain(first, messages)
        if first and isinstance(first[0], Look):
            return enact((look for look in messages if isinstance(look, Look)), self._screen, rate_hz=self.rate_hz)
        return _in_time_order(messages)

    def _open(self, run: Run) -> Recording:
        return open_recording(Path(self.file), run.graph.screen, self.time_unit)


def _in_time_order(messages: Iterable[Input]) -> Iterator[Input]:
    """Files give a stretch's events ahead of its gaze; here each waits for its moment."""
    waiting: deque[Event] = deque()
    for message in messages:
        if isinstance(message, Event):
            waiting.append(message)
        elif isinstance(message, Gaze):
            reached_s, first = np.fmax.accumulate(message.t_s), 0
            while waiting and (end := int(reached_s.searchsorted(waiting[0].t_s))) < len(reached_s):
                yield message.part(slice(first, end))
                yield waiting.popleft()
                first = max(first, end)
            yield message.part(slice(first, None))
    yield from waiting
