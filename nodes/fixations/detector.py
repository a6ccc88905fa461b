"""What all detectors share: holding samples until they are judged, and giving up on a stalled stream."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
import numpy as np

from engine.arrays import Codes, Floats
from engine.messages import Classified, Event, Fault, Look, Message, Samples, Tick
from engine.node import Node, Run
from engine.screen import Screen

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1)]
Degrees = Annotated[float, msgspec.Meta(ge=0, le=45)]


class Detector(Node):
    """Judges each sample as fixating or not.

    The `readings` node then makes fixations of runs of fixating samples, by the settings below. It does
    so because it knows where a reading ends, and so need not wait to see how the last fixation goes on.
    """

    takes = (Samples, Event, Tick, Fault, Look)
    emits = (Classified, Event, Tick, Fault, Look)

    max_gap_s: Seconds = 0.075  # a longer hole in the samples ends a fixation
    merge_s: Seconds = 0.075  # fixations this close in time...
    merge_deg: Degrees = 0.5  # ...and in space are one
    min_duration_s: Seconds = 0.06

    def reset(self, screen: Screen) -> None:
        """Forget all samples, and compile."""
        raise NotImplementedError

    def classify(self, t_s: Floats, x_px: Floats, y_px: Floats, final: bool) -> Codes:
        """Take new samples, and return the kinds of as many of the oldest unjudged ones as are now certain.

        `final` says that a hole (longer than `max_gap_s`) or the end follows: judge all, exactly as if the
        sample after that hole had arrived. Results must not depend on how samples are split into calls.
        """
        raise NotImplementedError

    def start(self, run: Run) -> None:
        self.reset(run.screen)
        self._held = _NO_SAMPLES

    def process(self, message: Samples | Event | Tick | Fault | Look) -> Iterator[Message]:
        if isinstance(message, Samples):
            yield from self._judge(message, final=False)
            return
        if isinstance(message, Tick) and len(self._held.t_s):
            silent_s = message.t_s - self._held.t_s[-1]
            if silent_s > self.max_gap_s or (message.stalled and silent_s >= 0):
                yield from self.finish()
            else:  # the promise cannot cover samples that are still held here
                message = Tick(min(message.t_s, float(self._held.t_s[0])))
        yield message

    def finish(self) -> Iterator[Classified]:
        return self._judge(_NO_SAMPLES, final=True)

    def _judge(self, new: Samples, final: bool) -> Iterator[Classified]:
        kind = self.classify(new.t_s, new.x_px, new.y_px, final)
        columns = msgspec.structs.astuple(new)
        if len(self._held.t_s):
            columns = tuple(map(np.concatenate, zip(msgspec.structs.astuple(self._held), columns, strict=True)))
        t_s, x_px, y_px, n_rows = columns
        n = len(kind)
        self._held = Samples(t_s[n:], x_px[n:], y_px[n:], n_rows[n:])
        if n:
            yield Classified(t_s[:n], x_px[:n], y_px[:n], n_rows[:n], kind)


_NO_SAMPLES = Samples(np.empty(0), np.empty(0), np.empty(0), np.empty(0, np.int64))
