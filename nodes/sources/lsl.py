"""Gaze and viewer events from LabStreamingLayer."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, ClassVar

import msgspec
import numpy as np
import pylsl

from engine.errors import UserError
from engine.events import MAX_EVENT_BYTES
from engine.files.layouts import ChannelMap, channels_of, recognise
from engine.messages import Event, Fault, Gaze, Sample, Stream, Tick, kept_channels
from engine.node import Emit, Run, Source
from nodes.sources import streams
from nodes.sources.clock import Clocks, Horizon
from nodes.sources.meter import Meter
from nodes.sources.network import check_hosts, confine_lsl

TICK_S = 0.05
TICKS_PER_REPORT = 10
AHEAD_S, APART_S = 0.75, 30.0


class Lsl(Source):
    """Takes the one gaze stream and the one ReadingEvents stream on this machine, and waits for both."""

    emits = (Sample, Gaze, Event, Tick, Fault, Stream)
    search_s: ClassVar[float] = 0.3  # long enough for a second matching stream to show itself

    gaze: str | None = None  # a name or source id, where several streams match
    events: str | None = None
    channels: ChannelMap | None = None  # for a layout that is not recognised
    hosts: list[str] = []  # other machines on which to look for streams
    max_late_s: Annotated[float, msgspec.Meta(ge=0.1, le=60)] = 0.4
    own_clock: bool = False  # the sender replays faster than life: take its stamps as they are

    def __post_init__(self) -> None:
        check_hosts(self.hosts)

    def gather(self, run: Run) -> object:
        run.screen  # noqa: B018 (so that a graph without one is refused before anything starts)
        return None

    def start(self, run: Run) -> None:
        confine_lsl(self.hosts)
        self._run, self._screen = run, run.screen
        self._gaze = streams.Connection("gaze", self.gaze, streams.is_gaze, bool(self.hosts), not self.own_clock)
        self._events = streams.WatchedConnection("events", self.events, streams.is_events, bool(self.hosts))
        self._resolver = pylsl.ContinuousResolver(forget_after=streams.FORGET_S)
        try:
            self._connect()
        except UserError:  # a stream that has just closed, as a viewer's does at a restart, is still listed
            time.sleep(streams.FORGET_S + 1)
            self._connect()
        self._recognise()
        if self._events.info.channel_format() != pylsl.cf_string:
            raise UserError(f"The stream {streams.describe(self._events.info)} holds numbers. Send JSON strings.")
        run.announce(f"Gaze from {streams.describe(self._gaze.info)}, layout: {self._layout.name}")
        self._clocks, self._clocks_lock, self._meter = Clocks(self.own_clock), threading.Lock(), Meter()
        self._gaze_s = self._event_s = -math.inf  # the newest stamps that were emitted
        self._warned = False
        self._n_samples = self._n_events = 0  # apart, since each has its own thread

    @property
    def n_received(self) -> int:
        return self._n_samples + self._n_events

    def stream(self, emit: Emit, stop: threading.Event) -> None:
        drain = threading.Event()
        with ThreadPoolExecutor(2) as pool:
            pulls = [pool.submit(_until_drained, pull, emit, drain) for pull in (self._pull_gaze, self._pull_events)]
            try:
                self._tick(emit, stop, lambda: any(pull.done() for pull in pulls))
            finally:
                drain.set()
        for pull in pulls:
            pull.result()

    def _connect(self) -> None:
        visible = self._wait_for_streams()
        self._gaze.choose(visible)
        self._events.choose(visible)

    def _wait_for_streams(self) -> list[pylsl.StreamInfo]:
        began_s, said = time.monotonic(), ""
        while True:
            time.sleep(0.02)
            visible, waited_s = self._resolver.results(), time.monotonic() - began_s
            missing = [] if self._gaze.matches(visible) else [f"the gaze stream {self.gaze or '(type Gaze)'}"]
            missing += [] if self._events.matches(visible) else [f"the viewer's {self.events or 'ReadingEvents'}"]
            if not missing and waited_s > self.search_s:
                return list(visible)
            if missing and waited_s > 2 and said != (said := " and ".join(missing)):
                self._run.announce(f"Waiting for {said} on LSL. `engine doctor` lists the streams that are visible.")

    def _recognise(self) -> None:
        info = self._gaze.info
        if info.channel_format() == pylsl.cf_string:
            raise UserError(f"The stream {streams.describe(info)} holds text, not gaze. Choose another with `gaze:`.")
        keep = kept_channels(self._run.graph.keep)
        self._layout = recognise(info.name(), channels_of(info.as_xml()), self._screen, self.channels, keep)

    def _pull_gaze(self, emit: Emit, timeout_s: float) -> bool:
        values, stamps_s = self._gaze.pull(4096, timeout_s)
        if not len(stamps_s):
            if timeout_s and self._gaze.follow_restart(self._resolver.results()):
                self._recognise()
            return False
        now_s = pylsl.local_clock()
        gaze: Gaze | Sample
        if len(stamps_s) == 1 and (newest_s := self._clocks.steady(stamps_s[0], now_s)) is not None:
            gaze = self._layout.sample(newest_s, values[0])
        else:
            with self._clocks_lock:
                t_s, faults = self._clocks.gaze(np.asarray(stamps_s), now_s)
            for fault in faults:
                emit(fault)
                self._run.notify("The gaze stream's clock jumped. That is corrected, and an open reading is flagged.")
            gaze, newest_s = self._layout.gaze(t_s, np.asarray(values)), float(t_s[-1])
        emit(gaze)
        self._meter.add(gaze, now_s - newest_s)
        if math.isfinite(newest_s):
            self._gaze_s = newest_s
        self._n_samples += len(stamps_s)
        return True

    def _pull_events(self, emit: Emit, timeout_s: float) -> bool:
        values, stamps_s = self._events.pull(64, timeout_s / 2)
        if not len(stamps_s) and self._events.has_just_ended():
            self._event_s = max(pylsl.local_clock(), self._event_s, self._gaze_s)
            emit(Event.of(self._event_s, "viewer_off"))
            self._run.announce("The viewer's event stream has closed.")
        for value, stamp_s in zip(values, stamps_s, strict=True):
            now_s = pylsl.local_clock()
            with self._clocks_lock:
                t_s, faults = self._clocks.event(float(stamp_s), now_s)
            for fault in faults:
                emit(fault)
            emit(Event(t_s, value[0][:MAX_EVENT_BYTES].decode(errors="replace")))  # cut off, it is malformed
            self._event_s = t_s
            self._n_events += 1
            if abs(now_s - t_s) < AHEAD_S and abs(self._meter.lag_s or 0) > APART_S:
                self._warn_of_clocks()
        return bool(len(stamps_s))

    def _tick(self, emit: Emit, stop: threading.Event, failed: Callable[[], bool]) -> None:
        horizon, count = Horizon(self.max_late_s, TICK_S), 0
        ticks_left = round(self.max_late_s / TICK_S)  # after `stop`, for what is still on its way
        while ticks_left and not failed():
            time.sleep(TICK_S)
            ticks_left, count = ticks_left - stop.is_set(), count + 1
            tick = horizon.tick(self._gaze_s, self._event_s, pylsl.local_clock())
            on_time = not self.own_clock and self._meter.lag_s is not None and abs(self._meter.lag_s) < AHEAD_S
            events_ahead = on_time and not tick.stalled and horizon.event_s > self._gaze_s + 2 * AHEAD_S
            if events_ahead or (self._clocks.differ and not self._layout.epoch_clock and self._gaze_s > -math.inf):
                emit(Fault(self._gaze_s - 1, max(self._gaze_s + 1, self._event_s), "foreign_clock"))
                self._warn_of_clocks()
            emit(tick)
            if count % TICKS_PER_REPORT == 0:
                emit(self._meter.report(self._gaze.info.name()))

    def _warn_of_clocks(self) -> None:
        if not self._warned:
            self._warned = True
            self._run.notify(
                "Gaze and viewer events are stamped by different clocks (Unix time?), so readings are flagged. "
                "Stamp both with LSL's local_clock()."
            )


def _until_drained(pull: Callable[[Emit, float], bool], emit: Emit, drain: threading.Event) -> None:
    while not drain.is_set():
        pull(emit, 0.2)
    deadline_s = time.monotonic() + 2  # a stream that never pauses must not hold up the end
    while pull(emit, 0.0) and time.monotonic() < deadline_s:
        pass
