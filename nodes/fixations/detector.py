"""What all detectors share: holding samples until they are judged, and giving up on a stalled stream."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
import numpy as np

from engine.arrays import Codes, Floats
from engine.messages import Classified, Event, Fault, Look, Message, Samples, Tick
from engine.node import Node, Run
from engine.screen import Screen
from nodes.jit import kernel

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1)]
Degrees = Annotated[float, msgspec.Meta(ge=0, le=45)]
WORTH_A_CALL = 8192  # joining more samples than this to the held ones costs more than a message of their own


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
        self._screen, self._held = run.screen, _NO_SAMPLES

    def process(self, message: Samples | Event | Tick | Fault | Look) -> Sequence[Message]:
        if isinstance(message, Samples):
            return self._judge(message, final=False)
        if isinstance(message, Tick) and len(self._held.t_s):
            silent_s = message.t_s - self._held.t_s[-1]
            if silent_s > self.max_gap_s or (message.stalled and silent_s >= 0):
                return *self.finish(), message
            # The promise cannot cover samples that are still held here.
            message = Tick(min(message.t_s, float(self._held.t_s[0])))
        return (message,)

    def finish(self) -> tuple[Classified, ...]:
        return self._judge(_NO_SAMPLES, final=True)

    def _judge(self, new: Samples, final: bool) -> tuple[Classified, ...]:
        kind = self.classify(new.t_s, *self._at_assumed_distance(new), final)
        held = self._held
        earlier: tuple[Classified, ...] = ()
        if len(kind) > len(held.t_s) + WORTH_A_CALL:
            earlier = self._release(held, kind[: len(held.t_s)])
            kind = kind[len(held.t_s) :]
        elif len(held.t_s):
            new = held.followed_by(new)
        return earlier + self._release(new, kind)

    def _release(self, samples: Samples, kind: Codes) -> tuple[Classified, ...]:
        """The first samples with their kinds. The others are held."""
        self._held = samples.part(slice(len(kind), None))
        return (Classified(**samples.columns(slice(len(kind))), kind=kind),) if len(kind) else ()

    def _at_assumed_distance(self, samples: Samples) -> tuple[Floats, Floats]:
        """Where gaze would lie, at the same angles, if the eye were as far from the screen as the graph says."""
        if not len(samples.distance_mm):
            return samples.x_px, samples.y_px
        (x, y, *_), nearer = self._screen.geometry, self._screen.distance_mm / samples.distance_mm
        nearer[np.isnan(nearer)] = 1
        return x + (samples.x_px - x) * nearer, y + (samples.y_px - y) * nearer


@kernel
def appended(recent: Floats, keep: int, t: Floats, x: Floats, y: Floats) -> Floats:
    """Rows of t, x and y: those of `recent` from column `keep` on, then the new ones."""
    held = recent.shape[1] - keep
    both = np.empty((3, held + len(t)))
    for row, new in enumerate((t, x, y)):
        old, tail = recent[row, keep:], both[row, held:]
        for i in range(held):
            both[row, i] = old[i]
        for i in range(len(new)):
            tail[i] = new[i]
    return both


_NO_SAMPLES = Samples(np.empty(0), np.empty(0), np.empty(0), np.empty(0, np.int64))
