"""Merges judged samples and viewer events by their timestamps, whichever arrives first."""

import math
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any, ClassVar

import msgspec
import numpy as np

from engine import events
from engine.messages import Classified, Event, Fault, Fixations, Look, Message, Scanpath, Tick
from engine.node import Columns, Node, Run
from nodes.fixations.detector import Detector
from nodes.readings import tally
from nodes.readings.looks import table_rows
from nodes.readings.reading import NO_TRAIL, OpenReading

HARMLESS_S = 0.02  # an event that takes effect less late than this misplaces a frame's worth of gaze
SAME_FAULT_S = 0.2
REMEMBERED = 16  # the latest readings, which can be continued
NO_DRIFT = events.Drift(0, 0)


class Readings(Node):
    """Emits each reading's fixations on the image, as soon as gaze has passed its `image_off`."""

    takes = (Classified, Event, Tick, Fault, Look)
    emits = (Fixations, Scanpath)
    columns: ClassVar[Columns] = {
        **dict.fromkeys(("reading_id", "session_id", "reader_id", "image_id"), str),
        **{"slice": int, "start_s": float, "end_s": float, "width_px": int, "height_px": int},
        **{"reader_label": int, "origin": str, "mask_path": str, "flags": list[str], "n_samples": int},
        **{"supersedes": list[str], "drift_x_px": float, "drift_y_px": float},
        **tally.COLUMNS,
    }

    correct_drift: bool = True  # false ignores the viewer's drift corrections
    trail: bool = True  # false leaves out the gaze path, from which masks are traced

    def start(self, run: Run) -> None:
        self._run, self._detector = run, run.upstream(Detector)
        self._samples: deque[Classified] = deque()
        self._events: deque[tuple[float, events.ViewerEvent | None]] = deque()
        self._faults: list[Fault] = []
        self._problems: Counter[str] = Counter()
        self._open: OpenReading | None = None
        self._closed: dict[tuple[str | None, str], OpenReading] = {}  # by reader and image, oldest first
        self._drift = NO_DRIFT
        self._n_readings = self._next_fixation_id = 0
        # Everything before these times has arrived; and the last sample and event that took effect.
        self._gaze_until_s = self._events_until_s = self._sample_s = self._event_s = -math.inf
        self._compile()

    def process(self, message: Classified | Event | Tick | Fault | Look) -> Iterator[Message]:
        match message:
            case Classified():
                self._samples.append(message)
                self._gaze_until_s = max(self._gaze_until_s, float(message.t_s[-1]))
            case Tick():
                self._gaze_until_s = max(self._gaze_until_s, message.t_s)
                self._events_until_s = max(self._events_until_s, message.t_s)
            case Event():
                self._queue(message)
            case Fault():
                self._remember(message)
            case Look():
                yield self._stamp(self._from_table(message))
        yield from self._advance()

    def finish(self) -> Iterator[Message]:
        self._gaze_until_s = self._events_until_s = math.inf
        yield from self._advance()
        yield from self._close(max(self._sample_s, self._event_s), events.ImageOff(interrupted=True))
        for problem, count in self._problems.items():
            if count > 1:
                self._run.notify(f"{problem}: {count} in all.")

    def _queue(self, message: Event) -> None:
        try:
            event = events.parse(message.text)
        except msgspec.DecodeError as error:
            # The error's own text may quote the value, and so a patient's name.
            where = str(error).partition(" - at ")[2] or str(error).partition("missing required field")[2]
            self._count("Malformed viewer event ignored", f" (see {where.strip() or 'its JSON'})")
            event = None
        if math.isfinite(message.t_s):
            self._events.append((message.t_s, event))
            self._events_until_s = max(self._events_until_s, message.t_s)

    def _remember(self, fault: Fault) -> None:
        """Keep one interval per stretch of a fault, however many messages report it."""
        for i, old in enumerate(self._faults):
            if old.flag == fault.flag and old.start_s <= fault.start_s <= old.end_s + SAME_FAULT_S:
                self._faults[i] = Fault(old.start_s, max(old.end_s, fault.end_s), old.flag)
                return
        self._faults.append(fault)

    def _advance(self) -> Iterator[Message]:
        while self._events and self._events[0][0] <= self._gaze_until_s:
            t_s, event = self._events.popleft()
            self._take_samples(t_s)
            yield from self._apply(t_s, event)
        if self._take_samples(self._events_until_s) and self._open:
            yield from self._open.settle(self._sample_s)

    def _take_samples(self, before_s: float) -> bool:
        taken = False
        while self._samples and self._samples[0].t_s[0] < before_s:
            part = self._samples.popleft()
            if part.t_s[-1] >= before_s:
                part, rest = _split(part, before_s)
                self._samples.appendleft(rest)
            if part.t_s[0] < self._event_s:  # its view is gone
                late, part = _split(part, self._event_s)
                self._count("Gaze arrived too late to be placed")
                if self._open and late.t_s[-1] >= self._open.start_s:
                    self._open.flags.add("late_gaze")
            if len(part.t_s):
                self._sample_s, taken = float(part.t_s[-1]), True
                if self._open:
                    self._open.add(part, self._drift)
        return taken

    def _apply(self, t_s: float, event: events.ViewerEvent | None) -> Iterator[Message]:
        late = t_s < max(self._sample_s, self._event_s) - HARMLESS_S
        t_s = self._event_s = max(t_s, self._event_s)
        if late:
            self._count("Viewer event late or out of order")
        if self._open and (late or event is None):
            self._open.flags.add("late_event" if late else "bad_event")
        if isinstance(event, events.ImageOn):
            yield from self._close(t_s, events.ImageOff())  # the next image replaces this one
            self._open = self._begin(t_s, event)
            self._open.next_fixation_id = self._next_fixation_id
            self._open.flags.update(["late_event"] if late else [])
        elif isinstance(event, events.ImageOff):
            if not self._open:
                self._count("image_off without image_on")
            yield from self._close(t_s, event)
        elif isinstance(event, events.ViewerOn):
            yield from self._close(t_s, events.ImageOff(interrupted=True))
            self._drift = NO_DRIFT
        elif isinstance(event, events.Drift):
            self._drift = event if self.correct_drift else NO_DRIFT
        elif self._open and event:
            self._open.change(t_s, event)

    def _begin(self, t_s: float, shown: events.ImageOn) -> OpenReading:
        earlier = self._closed.pop((shown.reader_id, shown.image_id), None)
        if shown.continues and earlier and earlier.shown.size_px == shown.size_px:
            earlier.reopen(self._new_id(), t_s, shown)
            return earlier
        if shown.continues:
            self._count(f"image_on continues none of the session's last {REMEMBERED} readings")
        return OpenReading(self._new_id(), t_s, shown, self._run.screen, self._detector, self.trail)

    def _close(self, t_s: float, answer: events.ImageOff) -> Iterator[Message]:
        reading, self._open = self._open, None
        if reading:
            reading.flags.update(f.flag for f in self._faults if f.start_s <= t_s and f.end_s >= reading.opened_s)
            self._faults = [fault for fault in self._faults if fault.end_s >= t_s]
            for message in reading.close(t_s, answer):
                yield self._stamp(message, bool(answer.positive_slices)) if isinstance(message, Scanpath) else message
            self._next_fixation_id = reading.next_fixation_id
            self._closed[reading.shown.reader_id, reading.shown.image_id] = reading
            if len(self._closed) > REMEMBERED:
                del self._closed[next(iter(self._closed))]

    def _from_table(self, look: Look) -> Scanpath:
        given = look.x, look.y, look.duration_s, look.start_s, look.fixation_id
        rows, first_s, last_s, self._next_fixation_id = table_rows(*given, self._next_fixation_id)
        width, height = look.size_px or (None, None)
        row: dict[str, Any] = dict.fromkeys(self.columns) | {
            **{"reading_id": self._new_id(), "reader_id": look.reader_id, "image_id": look.image_id},
            **{"start_s": first_s, "end_s": last_s},
            **{"width_px": width, "height_px": height, "reader_label": look.label, "flags": []},
        }
        return Scanpath(row, rows, NO_TRAIL)

    def _new_id(self) -> str:
        self._n_readings += 1
        return f"{self._run.session_id}-{self._n_readings:06d}"

    def _stamp(self, scanpath: Scanpath, slices_marked: bool = False) -> Scanpath:
        row, run = scanpath.row, self._run
        row["session_id"], row["origin"] = run.session_id, run.origin
        # Where the reader says that the finding is on other slices, gaze on this one outlines nothing.
        elsewhere = slices_marked and row["reader_label"] is None and not scanpath.fixations["tracing"].any()
        row["mask_path"] = f"mask_png/{row['reading_id']}.png" if run.images and not elsewhere else None
        return scanpath

    def _count(self, problem: str, detail: str = "") -> None:
        self._problems[problem] += 1
        if self._problems[problem] == 1:
            self._run.notify(f"{problem}{detail}.")

    def _compile(self) -> None:
        if self._run.graph.screen:
            shown = events.ImageOn("", (1, 1), (0, 0, 1, 1))
            reading = OpenReading("", 0.0, shown, self._run.screen, self._detector, self.trail)
            sample = Classified(np.zeros(1), np.zeros(1), np.zeros(1), np.ones(1, np.int64), np.ones(1, np.int8))
            reading.add(sample, NO_DRIFT)
            list(reading.close(1.0, events.ImageOff()))


def _split(samples: Classified, t_s: float) -> tuple[Classified, Classified]:
    n, columns = samples.t_s.searchsorted(t_s), msgspec.structs.astuple(samples)
    return Classified(*[column[:n] for column in columns]), Classified(*[column[n:] for column in columns])
