"""Sends prepared gaze and events over real LSL, and receives them like a tracker's."""

import itertools
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import msgspec
import numpy as np
import pylsl

from engine.arrays import Floats
from engine.errors import UserError
from engine.messages import Event, Gaze, Input
from engine.node import Emit, Run
from nodes.sources.lsl import Lsl
from nodes.sources.network import confine_lsl, private_outlet

RateHz = Annotated[float, msgspec.Meta(ge=30, le=2000)]
Speed = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
IN_FLIGHT = 4096  # liblsl drops the oldest samples silently when its queues overflow
PATIENCE_S = 30.0
LABELS = [f"{eye}_{axis}_px" for eye in ("left", "right") for axis in "xy"]


class Playback(Lsl):
    search_s = 0.0

    speed: Speed = 1.0  # times faster than life
    own_clock: bool = True

    def messages(self) -> Iterable[Input]:
        """Gaze and events, in time order."""
        raise NotImplementedError

    def start(self, run: Run) -> None:
        confine_lsl()
        self._run, self._screen = run, run.screen
        messages, ahead = iter(self.messages()), []  # the first may take a while, which must not look like a stall
        for message in messages:
            ahead.append(message)
            if isinstance(message, Gaze) and len(message.t_s):
                break
        self._messages = itertools.chain(ahead, messages)
        self._channels = [name for each in ahead[-1:] if isinstance(each, Gaze) for name in each.channels]
        labels = LABELS + [f"{eye}_{name}" for name in self._channels for eye in ("left", "right")]
        self.gaze, self.events = f"{run.session_id}-gaze", self._open_events()
        # Not of the usual type and name, so that another engine never takes them for a tracker's.
        gaze = pylsl.StreamInfo(
            f"{self.origin.capitalize()}Gaze", "Playback", len(labels), 0, pylsl.cf_double64, self.gaze
        )
        gaze.set_channel_labels(labels)
        self._gaze_outlet = private_outlet(gaze)
        self._n_sent = 0
        super().start(run)

    def stream(self, emit: Emit, stop: threading.Event) -> None:
        sent = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(self._send, stop)
            sending.add_done_callback(lambda _: sent.set())
            try:
                super().stream(emit, sent)
            finally:
                stop.set()
        sending.result()

    def _send(self, stop: threading.Event) -> None:
        began_s, shift_s = pylsl.local_clock(), None

        def wait_until(t_s: float) -> float:
            """Returns the playback's time."""
            self._wait_for_receiver(IN_FLIGHT)
            stop.wait(max((t_s - began_s) / self.speed - (pylsl.local_clock() - began_s), 0))
            return float(max(t_s, began_s + (pylsl.local_clock() - began_s) * self.speed))

        for message in self._messages:
            if isinstance(message, Event):
                shift_s = began_s - message.t_s if shift_s is None else shift_s
                wait_until(message.t_s + shift_s)
                if not stop.is_set():
                    self._send_event(message, message.t_s + shift_s)
            elif isinstance(message, Gaze) and len(message.t_s):
                shift_s = began_s - message.t_s[0] if shift_s is None else shift_s
                t_s, first = message.t_s + shift_s, 0
                due_s, values = (
                    np.fmax.accumulate(t_s),
                    np.full((len(t_s), len(LABELS) + 2 * len(self._channels)), np.nan),
                )
                values[:, : 2 * message.eyes.shape[1]] = message.eyes_px.reshape(len(t_s), -1)
                for column, name in zip(range(len(LABELS), values.shape[1], 2), self._channels, strict=True):
                    values[:, column : column + 2] = message.channels.get(name, np.nan)
                while first < len(t_s) and not stop.is_set():
                    end = min(int(due_s.searchsorted(wait_until(due_s[first]), "right")), first + 1024)
                    self._send_gaze(values[first:end], t_s[first:end])
                    first = end
            if stop.is_set():
                break
        self._wait_for_receiver(0)

    def _open_events(self) -> str:
        """Returns the source id of the stream on which the events arrive."""
        name, source_id = f"{self.origin.capitalize()}Events", f"{self._run.session_id}-events"
        self._event_outlet = private_outlet(pylsl.StreamInfo(name, "Playback", 1, 0, pylsl.cf_string, source_id))
        return source_id

    def _send_event(self, event: Event, t_s: float) -> None:
        self._event_outlet.push_sample([event.text], t_s)
        self._n_sent += 1

    def _send_gaze(self, values: Floats, t_s: Floats) -> None:
        self._gaze_outlet.push_chunk(values, t_s.tolist())
        self._n_sent += len(t_s)

    def _wait_for_receiver(self, allowed: int) -> None:
        for _ in range(round(PATIENCE_S / 0.002)):
            if self._n_sent - self.n_received <= allowed:
                return
            time.sleep(0.002)
        raise UserError(f"LSL did not deliver {self._n_sent - self.n_received} samples. Try a lower 'speed'.")
