"""A reading station for tests: a virtual display, real keys and mouse, and a tracker that looks where it is told."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
from importlib.util import find_spec

import numpy as np
import pylsl
import pytest

from engine import journal, study
from engine.messages import Event
from tests.helpers import ENGINE, Tracker, engine

needs_display = pytest.mark.skipif(
    not (find_spec("PySide6") and all(map(shutil.which, ("Xvfb", "xdotool", "xrandr")))),
    reason="needs the viewer extra, Xvfb, xdotool and xrandr",
)


def until(condition, what=lambda: ""):
    deadline_s = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline_s, what()
        time.sleep(0.03)
    return result


class Desktop(contextlib.ExitStack):
    def __init__(self, width=1920, height=1080):
        super().__init__()
        command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", f"{width}x{height}x24"]
        command += "-nocursor", "-fbdir", (folder := self.enter_context(tempfile.TemporaryDirectory()))
        server = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
        self.callback(server.terminate)
        self.name = f":{int(server.stdout.readline())}"
        self.frame = np.memmap(f"{folder}/Xvfb_screen0", np.uint8, "r")[-4 * width * height :].reshape(height, width, 4)
        self.env = os.environ | {"DISPLAY": self.name, "QT_QPA_PLATFORM": "xcb"}

    def call(self, *command):
        return subprocess.run(list(map(str, command)), env=self.env, capture_output=True, text=True).stdout

    def do(self, *words):
        self.call("xdotool", *words)

    def press(self, *keys):
        self.do("key", *keys)

    def drag(self, button, start, end):
        self.do("mousemove", *start, "mousedown", button, "mousemove", *end, "mouseup", button)

    def title(self):
        return self.call("xdotool", "getwindowfocus", "getwindowname").strip()

    def expect(self, title):
        """The window is named after its card or prompt."""
        until(lambda: title in self.title(), lambda: f"{self.title()!r} instead of {title!r}")

    def grab(self):
        """The screen in RGB, from the server's own frame buffer."""
        return self.frame[..., 2::-1].copy()

    def start(self, *arguments, text="", **environment):
        """A command in the background, which ends with the desktop at the latest."""
        process = subprocess.Popen([*ENGINE, *map(str, arguments)], env=self.env | environment, stdin=subprocess.PIPE)
        with process.stdin:
            process.stdin.write(text.encode())
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def fail(self, *arguments):
        """What a command says when it fails."""
        done = engine(*arguments, check=False, env=self.env, timeout=120)
        assert done.returncode and "Traceback" not in done.stderr, done.stderr
        return done.stderr


class Recorded:
    """The viewer's events in a study's journals."""

    def __init__(self, folder):
        self.folder, self._seen = folder, 0

    def all(self):
        paths = sorted(study.journals(self.folder), key=lambda path: journal.header(path).created)
        messages = (message for path in paths for message in self._whole(path))
        return [json.loads(m.text) | {"t_s": m.t_s} for m in messages if isinstance(m, Event)]

    def next(self, kind):
        def find():
            for number, event in enumerate(self.all()):
                if number >= self._seen and event["event"] == kind:
                    self._seen = number + 1
                    return event

        return until(find, lambda: f"no {kind} in {self.all()[self._seen :]}")

    @staticmethod
    def _whole(path):
        with contextlib.suppress(journal.UserError):  # caught in the middle of a write
            yield from journal.read(path)[1]


class Eye(Tracker):
    """Sends `at_px` at 100 Hz, or nothing while that is None."""

    def __init__(self):
        super().__init__()
        del self.events  # the viewer takes that name
        self.at_px, self._stop = (960.0, 540.0), threading.Event()
        self._thread = threading.Thread(target=self._send)

    def _send(self):
        next_s = pylsl.local_clock()
        while not self._stop.wait(0.01):
            while next_s < pylsl.local_clock():
                if at_px := self.at_px:
                    self.gaze.push_sample(list(at_px), next_s)
                next_s += 0.01

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
