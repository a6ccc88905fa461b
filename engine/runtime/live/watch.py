"""What the launcher knows about a run, and the alarms that follow from it."""

import shutil
import time
from collections import deque
from pathlib import Path

from engine.graph import Graph
from engine.messages import Case, Event, Health, Reading, Row, Status, Stream
from engine.runtime.live.drift import DriftAlarm
from engine.runtime.live.protocol import Beat

LAG_S = 1.0
MONITOR_LAG_S = 10.0  # no result waits for it, and a large image takes it seconds to decode
POOR_SHARE, POOR_S = 0.5, 3.0
LOW_DISK_BYTES = 1 << 30


class Watch:
    def __init__(self, graph: Graph, study: Path) -> None:
        self.running = {name: spec.process for name, spec in graph.nodes.items()}
        self.crashed: list[str] = []
        self.warnings: deque[str] = deque(maxlen=20)
        self._stream: Stream | None = None
        self._monitors = set(graph.with_role("monitor"))
        limits_deg = [graph.nodes[name].settings["max_offset_deg"] for name in graph.with_role("validation")]
        self._drift = DriftAlarm(min(limits_deg, default=1.0), graph.screen.px_per_deg if graph.screen else 1.0)
        self._study, [self._journal] = study, graph.with_role("journal")
        self.beats: dict[str, tuple[float, Beat]] = {}
        self._valid_s = self.gaze_s = 0.0  # when gaze was last valid, and last arrived
        self._on_stream: dict[str, str] = {}

    def begin(self) -> None:
        self._valid_s = self.gaze_s = time.monotonic()
        for process in self.running.values():
            self.beat(Beat(None, 0.0, process))

    def hear(self, message: Stream | Event | Reading | Case | Row) -> None:
        if isinstance(message, Stream):
            self._stream = message
            self.gaze_s = time.monotonic() if message.rate_hz else self.gaze_s
        elif isinstance(message, Event):
            self._drift.add_event(message)
        elif isinstance(message, Reading):
            self._drift.add_reading(message)
        elif isinstance(message, Row) and message.topic == "validation":
            self._drift.add_target(message.values)

    def beat(self, beat: Beat) -> None:
        self.beats[beat.process] = time.monotonic(), beat

    def status(self, stopping: bool) -> Status:
        now_s, health = time.monotonic(), []
        for process, (heard_s, beat) in self.beats.items():
            if nodes := [name for name, home in self.running.items() if home == process]:
                lag_s = max(beat.lag_s, now_s - heard_s - 0.6)
                health.append(Health(process, nodes, beat.busy, lag_s, beat.latency_s))
        if not stopping:  # a source that ends is no stall
            self._on_stream = self._stream_alarms(now_s)
        alarms = dict(self._on_stream)
        for one in health:
            alarms |= self.beats[one.process][1].alarms
            if one.lag_s > (MONITOR_LAG_S if self._monitors.issuperset(one.nodes) else LAG_S):
                at = f", at node '{one.busy}'" if one.busy else ""
                alarms[f"lag in {one.process}"] = (
                    f"Lag: process '{one.process}' is {one.lag_s:.1f} s behind{at}. Its input is queued."
                )
        if drift := self._drift.alarm():
            alarms["drift"] = drift
        if self.crashed:
            alarms["crash"] = f"Crashed: {', '.join(self.crashed)}."
        return Status(self._stream, health, alarms | self._disk_alarms(), list(self.warnings))

    def input_in_memory(self) -> bool:
        """Whether the journal waits for a disk."""
        process = self.running.get(self._journal)
        return process in self.beats and self._journal in self.beats[process][1].alarms

    def _disk_alarms(self) -> dict[str, str]:
        try:
            free = shutil.disk_usage(self._study).free
        except OSError:
            return {"study gone": "The study's folder was moved, or is out of reach. Recording goes on: put it back."}
        if free < LOW_DISK_BYTES:
            return {"low disk": f"Low disk: {free >> 20} MB are left for the study. Free some space."}
        return {}

    def _stream_alarms(self, now_s: float) -> dict[str, str]:
        stream, alarms = self._stream, {}
        if stream is None or not stream.rate_hz or stream.valid_share >= POOR_SHARE:
            self._valid_s = now_s
        if stream and not stream.rate_hz:
            alarms["tracker lost"] = "Tracker lost: the gaze stream has stalled. Check its cable and its program."
        if stream and stream.lag_s > LAG_S:
            alarms["late gaze"] = f"Lag: gaze arrives {stream.lag_s:.1f} s after it was captured."
        if now_s - self._valid_s > POOR_S:
            alarms["poor validity"] = "Poor validity: the tracker does not see the eyes. Check the reader's position."
        return alarms
