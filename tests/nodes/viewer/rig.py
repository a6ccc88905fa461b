"""A reading station for tests: a virtual display, real keys and mouse, and a tracker that looks where it is told."""

import contextlib
import functools
import json
import os
import shutil
import subprocess
import tempfile
import threading
from importlib.util import find_spec

import numpy as np
import pylsl
import pytest
import yaml

from engine import journal
from engine.messages import Event
from engine.study.paths import journal_paths
from tests import helpers
from tests.helpers import ENGINE, Tracker, engine, save_graph, write_graph

LATE_S = 1  # by which a busy machine may delay a stream
needs_display = pytest.mark.skipif(
    not (find_spec("PySide6") and all(map(shutil.which, ("Xvfb", "xdotool", "xrandr")))),
    reason="needs the viewer extra, Xvfb, xdotool and xrandr",
)
until = functools.partial(helpers.until, every_s=0.08)  # most tries start a program


def small_graph(folder, template="lsl", also=(), **changes):
    """Only what a test looks at, and in few processes, since each takes a second to start."""
    graph = yaml.safe_load(write_graph(folder, template, **changes).read_text())
    kept = "source", "journal", "validation", "samples", "fixations", "readings", "dwell", "store", "viewer", *also
    nodes = graph["nodes"] = {name: keys or {} for name, keys in graph["nodes"].items() if name in kept}
    for name, keys in nodes.items():
        keys["process"] = name if name in ("monitor", "viewer") else "main"
        if "inputs" in keys:
            keys["inputs"] = [parent for parent in keys["inputs"] if parent in nodes]
    nodes["store"]["inputs"] += ["dwell"] * ("label" not in nodes)
    return save_graph(folder, graph)


class Desktop(contextlib.ExitStack):
    def __init__(self, width=1920, height=1080):
        super().__init__()
        command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-screen", "0", f"{width}x{height}x24"]
        command += "-nocursor", "-fbdir", (folder := self.enter_context(tempfile.TemporaryDirectory()))
        server = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
        self.callback(server.terminate)
        self.name = f":{int(server.stdout.readline())}"
        self.frame = np.memmap(f"{folder}/Xvfb_screen0", np.uint8, "r+")[-4 * width * height :].reshape(
            height, width, 4
        )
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

    def expect(self, *titles):
        """The window is named after its card or prompt. Returns the first of these that it shows."""
        return until(lambda: next(filter(self.title().__contains__, titles), None), lambda: (self.title(), titles))

    def grab(self):
        """The screen in RGB, from the server's own frame buffer."""
        return self.frame[..., 2::-1].copy()

    def draw(self, grey):
        """Straight into the server's frame buffer, as if a program had."""
        self.frame[:] = np.repeat(grey[..., None], 4, 2)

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
        self.folder, self._seen, self._positions, self._events = folder, 0, {}, []

    def all(self):
        for path in sorted(journal_paths(self.folder), key=lambda path: journal.header(path).created):
            for message, position in journal.follow(path, self._positions.get(path, 0)):
                self._positions[path] = position
                if isinstance(message, Event):
                    self._events.append(json.loads(message.text) | {"t_s": message.t_s})
        return self._events

    def next(self, kind):
        def find():
            for number, event in enumerate(self.all()):
                if number >= self._seen and event["event"] == kind:
                    self._seen = number + 1
                    return event

        return until(find, lambda: f"no {kind} in {self.all()[self._seen :]}")


class Eye(Tracker):
    """Sends gaze at 100 Hz. However busy the machine is, each sample has the position of its own time."""

    def __init__(self, sends_events=False):
        super().__init__()
        if not sends_events:
            del self.events  # the viewer takes that name
        self.source["max_late_s"] = LATE_S
        self._looks, self._next_s = [(-np.inf, (960, 540))], pylsl.local_clock()
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._send)

    def rest(self, at_px, seconds=0.0):
        """Look there from now on, or send nothing if it is None. Returns the middle of those seconds, once sent."""
        self._looks.append((start_s := pylsl.local_clock(), at_px))
        until(lambda: self._next_s > start_s + seconds)
        return start_s + seconds / 2

    def _send(self):
        while not self._stop.wait(0.02):
            while self._next_s < pylsl.local_clock():
                if at_px := next(at_px for from_s, at_px in reversed(self._looks) if from_s <= self._next_s):
                    self.gaze.push_sample(list(at_px), self._next_s)
                self._next_s += 0.01

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
