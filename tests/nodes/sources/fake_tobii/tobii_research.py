"""A simulated Tobii SDK. Tests steer it through the JSON file named by FAKE_TOBII, and read its `.log`.

Sample i is captured i / rate seconds after `epoch_s`, with the left eye at x = (i % 1000) / 1000. As on
some real trackers, only every third has a pupil size. A subscription does not survive unplugging.
"""

import json
import os
import threading
import time
from math import nan
from pathlib import Path
from types import SimpleNamespace

import pylsl

EYETRACKER_GAZE_DATA = "eyetracker_gaze_data"
EYETRACKER_STREAM_ERRORS = "eyetracker_stream_errors"
EYETRACKER_NOTIFICATION_CONNECTION_LOST = "eyetracker_notification_connection_lost"
EYETRACKER_NOTIFICATION_CALIBRATION_CHANGED = "eyetracker_notification_calibration_changed"
EYETRACKER_NOTIFICATION_DISPLAY_AREA_CHANGED = "eyetracker_notification_display_area_changed"
EYETRACKER_NOTIFICATION_STREAM_BUFFER_OVERFLOW = "eyetracker_notification_stream_buffer_overflow"
EYETRACKER_NOTIFICATION_DEVICE_FAULTS = "eyetracker_notification_device_faults"
CALIBRATION_STATUS_SUCCESS = "calibration_status_success"
CALIBRATION_STATUS_FAILURE = "calibration_status_failure"

_FILE = Path(os.environ["FAKE_TOBII"])
_CLOCK_AHEAD_S = 5000  # Tobii's clock need not be LSL's


def _state():
    return SimpleNamespace(**json.loads(_FILE.read_text()))


def _log(text):
    with _FILE.with_suffix(".log").open("a") as log:
        print(text, file=log)


def _sample(i, t_s):
    sample = {"device_time_stamp": i, "system_time_stamp": round((t_s + _CLOCK_AHEAD_S) * 1e6)}
    for eye, seen in (("left", 1), ("right", i % 2)):
        sample |= {
            f"{eye}_gaze_point_on_display_area": (i % 1000 / 1000, 0.5),
            f"{eye}_gaze_point_in_user_coordinate_system": (0.0, 0.0, 0.0),
            f"{eye}_gaze_point_validity": seen,
            f"{eye}_pupil_diameter": nan if i % 3 else 3.0,
            f"{eye}_pupil_validity": int(i % 3 == 0),
            f"{eye}_gaze_origin_in_user_coordinate_system": (0.0, 0.0, 650.0),
            f"{eye}_gaze_origin_validity": 1,
        }
    return sample


def get_system_time_stamp():
    return round((pylsl.local_clock() + _CLOCK_AHEAD_S) * 1e6)


def find_all_eyetrackers():
    return tuple(EyeTracker(f"tobii-prp://{serial}") for serial in _state().serials)


class EyeTracker:
    def __init__(self, address):
        self.address, self.serial_number, self.model = address, address.split("/")[-1], "Simulated Tobii"
        self._callbacks, self._rate_hz, self._calibration = {}, 120.0, _state().calibration.encode() or None
        self._check()

    def _check(self):
        if self.serial_number not in _state().serials:
            raise ConnectionError("The connection to the eye tracker failed")

    def _pump(self, callback):
        sent = int((pylsl.local_clock() - _state().epoch_s) * self._rate_hz)
        while self._callbacks.get(EYETRACKER_GAZE_DATA) is callback:
            state = _state()
            if self.serial_number not in state.serials:
                if state.notifies and (lost := self._callbacks.get(EYETRACKER_NOTIFICATION_CONNECTION_LOST)):
                    lost({})
                return
            due = int((pylsl.local_clock() - state.epoch_s) * self._rate_hz)
            if due - sent >= state.burst:
                for i in range(sent, due) if state.eyes else ():
                    callback(_sample(i, state.epoch_s + i / self._rate_hz))
                sent = due
            time.sleep(0.005)

    def subscribe_to(self, subscription_type, callback, as_dictionary=False):
        self._check()
        assert as_dictionary and subscription_type not in self._callbacks
        self._callbacks[subscription_type] = callback
        if subscription_type == EYETRACKER_GAZE_DATA:
            _log(f"subscribe {os.getpid()}")
            threading.Thread(target=self._pump, args=[callback], daemon=True).start()

    def unsubscribe_from(self, subscription_type, callback=None):
        self._callbacks.pop(subscription_type, None)
        self._check()

    def get_display_area(self):
        return SimpleNamespace(width=528.0, height=297.0)

    def get_all_gaze_output_frequencies(self):
        return (120.0, 600.0)

    def get_gaze_output_frequency(self):
        self._check()
        return self._rate_hz

    def set_gaze_output_frequency(self, gaze_output_frequency):
        _log(f"rate {gaze_output_frequency:g}")
        self._rate_hz = gaze_output_frequency

    def retrieve_calibration_data(self):
        return self._calibration

    def apply_calibration_data(self, calibration_data):
        _log(f"restore {calibration_data.decode()}")
        self._calibration = calibration_data


class ScreenBasedCalibration:
    def __init__(self, eyetracker):
        self._tracker, self._points = eyetracker, set()

    def enter_calibration_mode(self):
        _log("enter")

    def leave_calibration_mode(self):
        _log("leave")

    def collect_data(self, x, y):
        self._tracker._check()
        if not _state().eyes:
            return CALIBRATION_STATUS_FAILURE
        self._points.add((x, y))
        return CALIBRATION_STATUS_SUCCESS

    def discard_data(self, x, y):
        self._points.discard((x, y))

    def compute_and_apply(self):
        if not self._points:
            return SimpleNamespace(status=CALIBRATION_STATUS_FAILURE)
        self._tracker._calibration = f"{len(self._points)} points".encode()
        return SimpleNamespace(status=CALIBRATION_STATUS_SUCCESS)
