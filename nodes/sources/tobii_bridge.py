"""Publishes a Tobii tracker's gaze to LSL. A program of its own, since Tobii's SDK needs Python 3.10.

It imports nothing of the engine but its sibling `network.py`. `tobii_client.py` starts it and sends it one
JSON command a line, such as `{"do": "collect", "x": 0.5, "y": 0.5}`. Each is answered with `{"result": ...}`
or `{"error": "..."}`, and a `{"notice": "..."}` may come at any time. It exits when its input closes.
"""

import contextlib
import functools
import json
import math
import os
import queue
import signal
import threading
import time
from typing import TYPE_CHECKING, Any, TextIO

import pylsl
import tobii_research as tr

if TYPE_CHECKING:
    from nodes.sources import network
else:
    import network

SILENCE_S = 1.0  # without gaze for this long, ask the tracker whether it is still there
EYES = ("left", "right")
COMMANDS = ("trackers", "connect", "enter", "collect", "discard", "apply", "leave")
NOTICES = {
    tr.EYETRACKER_NOTIFICATION_CONNECTION_LOST: "is disconnected. Plug it back in; recording then goes on.",
    tr.EYETRACKER_NOTIFICATION_CALIBRATION_CHANGED: "has a new calibration.",
    tr.EYETRACKER_NOTIFICATION_DISPLAY_AREA_CHANGED: "was set up for another display. Calibrate again.",
    tr.EYETRACKER_NOTIFICATION_DEVICE_FAULTS: "reports a fault. Check it in Tobii Pro Eye Tracker Manager.",
    tr.EYETRACKER_STREAM_ERRORS: "reports a stream error. Close other programs that use it.",
}
if overflow := getattr(tr, "EYETRACKER_NOTIFICATION_STREAM_BUFFER_OVERFLOW", None):  # SDK 1 lacks it
    NOTICES[overflow] = "dropped samples. Close other busy programs."


class Refusal(Exception):
    """A problem whose text is meant for the operator."""


def say(**line: object) -> None:
    with contextlib.suppress(OSError):  # the engine is gone, and the end of input follows
        print(json.dumps(line), flush=True)


def find(wanted: str | None) -> list[Any]:
    """The trackers with this serial number or address, or all. An address needs no search of the network."""
    if wanted and "://" in wanted:
        return [tr.EyeTracker(wanted)]
    return [tracker for tracker in tr.find_all_eyetrackers() if wanted in (None, tracker.serial_number)]


def describe(tracker: Any) -> dict[str, Any]:
    area = tracker.get_display_area()
    return {
        "model": tracker.model,
        "serial": tracker.serial_number,
        "address": tracker.address,
        "rate_hz": tracker.get_gaze_output_frequency(),
        "size_mm": [area.width, area.height],
        "calibrated": bool(tracker.retrieve_calibration_data()),
    }


def open_outlet(source_id: str, rate_hz: float) -> pylsl.StreamOutlet:
    info = pylsl.StreamInfo("TobiiBridge", "Gaze", 8, rate_hz, "float32", source_id)
    channels = info.desc().append_child("channels")
    kinds: tuple[tuple[str, str, str], ...] = (
        ("x", "ScreenX", "normalized"),
        ("y", "ScreenY", "normalized"),
        ("pupil", "Diameter", "mm"),
    )
    kinds += (("distance", "Distance", "mm"),)
    for eye in EYES:
        for name, kind, unit in kinds:
            channel = channels.append_child("channel")
            for key, value in {
                "label": f"{eye}_{name}_{unit}",
                "eye": eye,
                "type": kind,
                "unit": unit,
            }.items():
                channel.append_child_value(key, value)
    return network.private_outlet(info)


class Relay:
    """Everything runs on the main thread but the SDK's callbacks, which must not wait for anything."""

    def __init__(self) -> None:
        self.inbox: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self.outlet: Any = None  # outlives the tracker, so that readers stay subscribed while it is unplugged
        self.tracker: Any = None
        self.calibration: Any = None
        self.clock_offset_s = 0.0
        self.heard_s = 0.0
        self.last_notice = ("", 0.0)

    # Commands.

    def trackers(self, wanted: str | None) -> list[dict[str, Any]]:
        return [describe(tracker) for tracker in find(wanted)]

    def connect(self, source_id: str, wanted: str | None, rate_hz: float | None) -> dict[str, Any] | None:
        found = find(wanted)
        if not found:
            return None
        if len(found) > 1:
            names = ", ".join(f"{tracker.serial_number} ({tracker.model})" for tracker in found)
            raise Refusal(f"Several Tobii trackers were found: {names}. Choose one with `tracker: SERIAL`.")
        (tracker,) = found
        if rate_hz:
            if rate_hz not in (rates := tracker.get_all_gaze_output_frequencies()):
                offered = ", ".join(f"{rate:g}" for rate in rates)
                raise Refusal(f"The {tracker.model} has no {rate_hz:g} Hz. Set `rate_hz` to one of {offered}.")
            tracker.set_gaze_output_frequency(rate_hz)
        self.wanted = wanted or tracker.serial_number  # never come back to a neighbour's tracker
        self.rate_hz = tracker.get_gaze_output_frequency()
        self.saved_calibration = tracker.retrieve_calibration_data()
        self.outlet = open_outlet(source_id, self.rate_hz)
        self.attach(tracker)
        return describe(tracker)

    def enter(self) -> None:
        if not self.tracker:
            raise Refusal("The Tobii tracker is disconnected. Plug it in and calibrate again.")
        calibration = tr.ScreenBasedCalibration(self.tracker)
        calibration.enter_calibration_mode()
        self.calibration = calibration

    def collect(self, x: float, y: float) -> bool:
        return bool(self.entered().collect_data(x, y) == tr.CALIBRATION_STATUS_SUCCESS)

    def discard(self, x: float, y: float) -> None:
        self.entered().discard_data(x, y)

    def apply(self) -> bool:
        applied = bool(self.entered().compute_and_apply().status != tr.CALIBRATION_STATUS_FAILURE)
        self.saved_calibration = self.tracker.retrieve_calibration_data()
        return applied

    def leave(self) -> None:
        if calibration := self.calibration:
            self.calibration = None
            calibration.leave_calibration_mode()
            self.restore_rate(self.tracker)  # calibrating can change a Spark's

    def entered(self) -> Any:
        if not self.calibration:
            raise Refusal("No calibration is under way; the tracker may have been unplugged. Start again.")
        return self.calibration

    # The tracker's side.

    def on_gaze(self, sample: dict[str, Any]) -> None:
        values: list[float] = []
        for eye in EYES:
            seen = sample[f"{eye}_gaze_point_validity"]
            values += sample[f"{eye}_gaze_point_on_display_area"] if seen else (math.nan, math.nan)
            values.append(sample[f"{eye}_pupil_diameter"] if sample[f"{eye}_pupil_validity"] else math.nan)
            ends = (sample[f"{eye}_gaze_{end}_in_user_coordinate_system"] for end in ("origin", "point"))
            values.append(math.dist(*ends) if seen and sample[f"{eye}_gaze_origin_validity"] else math.nan)
        self.outlet.push_sample(values, sample["system_time_stamp"] / 1e6 + self.clock_offset_s)
        self.heard_s = time.monotonic()

    def on_notification(self, kind: str, _data: object) -> None:
        self.inbox.put(("notification", kind))

    def attach(self, tracker: Any) -> None:
        self.tracker = tracker
        self.align_clocks()
        for kind in NOTICES:
            tracker.subscribe_to(kind, functools.partial(self.on_notification, kind), as_dictionary=True)
        self.subscribe()

    def subscribe(self) -> None:
        self.heard_s = time.monotonic()
        self.tracker.subscribe_to(tr.EYETRACKER_GAZE_DATA, self.on_gaze, as_dictionary=True)

    def detach(self) -> None:
        with contextlib.suppress(Exception):  # an unplugged tracker may refuse any of this
            self.leave()
        for kind in (tr.EYETRACKER_GAZE_DATA, *NOTICES) if self.tracker else ():
            with contextlib.suppress(Exception):
                self.tracker.unsubscribe_from(kind)
        self.tracker = None

    def restore_rate(self, tracker: Any) -> None:
        if tracker.get_gaze_output_frequency() != self.rate_hz:
            tracker.set_gaze_output_frequency(self.rate_hz)

    def align_clocks(self) -> None:
        """Move the offset only as far as a reading proves it must, so that a shared clock keeps it at 0."""
        for _ in range(5):
            before_s, tobii_s = pylsl.local_clock(), tr.get_system_time_stamp() / 1e6
            after_s = pylsl.local_clock()
            self.clock_offset_s = min(max(self.clock_offset_s, before_s - tobii_s), after_s - tobii_s)

    def watch(self) -> None:
        """Notice a tracker that has gone, and take it back as it was."""
        if self.tracker:
            self.align_clocks()
            if time.monotonic() - self.heard_s > SILENCE_S and not self.calibration:
                # A Spark is silent while it sees no eyes, but so is a subscription that has died.
                self.tracker.get_gaze_output_frequency()
                self.tracker.unsubscribe_from(tr.EYETRACKER_GAZE_DATA)
                self.subscribe()
        elif self.outlet and (found := find(self.wanted)):
            news = "is back, and gaze is being recorded again."
            try:
                self.restore_rate(found[0])
                if self.saved_calibration:
                    found[0].apply_calibration_data(self.saved_calibration)
            except Exception:  # gaze under a doubtful calibration is still worth more than none
                news = "is back, but did not take its earlier rate and calibration. Calibrate again."
            self.attach(found[0])
            self.tell(news)

    def notified(self, kind: str) -> None:
        if self.tracker:
            self.tell(NOTICES[kind])
            if kind == tr.EYETRACKER_NOTIFICATION_CONNECTION_LOST:
                self.detach()
            elif kind == tr.EYETRACKER_NOTIFICATION_CALIBRATION_CHANGED:
                self.saved_calibration = self.tracker.retrieve_calibration_data()

    # The engine's side.

    def tell(self, news: str) -> None:
        last_news, last_s = self.last_notice
        if news != last_news or time.monotonic() - last_s > 10:  # stream errors can come with every sample
            self.last_notice = news, time.monotonic()
            say(notice=f"The Tobii tracker {news}")

    def obey(self, line: str) -> None:
        try:
            arguments = json.loads(line)
            if (name := arguments.pop("do")) not in COMMANDS:
                raise Refusal(f"The Tobii bridge has no command {name!r}.")
            say(result=getattr(self, name)(**arguments))
        except Refusal as refusal:
            say(error=str(refusal))
        except Exception as error:  # the SDK's errors have no base class of their own
            say(error=f"Tobii: {type(error).__name__}: {error}. Check the tracker in Eye Tracker Manager.")

    def read_commands(self, commands: TextIO) -> None:
        for line in commands:
            self.inbox.put(("command", line))
        self.inbox.put(("end", None))
        time.sleep(3)
        os._exit(1)  # the SDK is stuck in a call, and the tracker must not stay on without the engine

    def run(self) -> None:
        # As the engine's `take_stdin`: on Windows, no library loads while a thread waits on standard input itself.
        commands = os.fdopen(os.dup(0), encoding="utf-8")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        threading.Thread(target=self.read_commands, args=(commands,), daemon=True).start()
        while True:
            try:
                kind, content = self.inbox.get(timeout=SILENCE_S / 4)
            except queue.Empty:
                kind, content = "quiet", None
            if kind == "end":
                return self.detach()
            if kind == "command":
                self.obey(content)
                continue
            try:
                if kind == "notification":
                    self.notified(content)
                self.watch()
            except Exception:  # whatever the tracker refused, the remedy is to connect afresh
                self.notified(tr.EYETRACKER_NOTIFICATION_CONNECTION_LOST)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the engine drains first, then closes our input
    network.confine_lsl()
    Relay().run()
