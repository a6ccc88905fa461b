"""Debian's ImageJ, driven from outside. It needs a JDK."""

import contextlib
import queue
import subprocess
import threading
import time
from pathlib import Path


def install():
    assert Path("/usr/share/java/ij.jar").exists(), "install Debian's imagej and default-jdk"


class Viewer(contextlib.ExitStack):
    def __init__(self, desktop, folder):
        super().__init__()
        command = ["java", "-cp", "/usr/share/java/ij.jar", Path(__file__).with_name("Remote.java"), folder]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = self.enter_context(subprocess.Popen(command, env=desktop.env, text=True, **pipes))
        self.callback(self._process.kill)
        self._states, self._done = [], queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()

    def open(self, name):
        before = len(self._states)
        self._do("open", name)
        while not self._states[before:] or self._states[-1][1] != name:
            time.sleep(0.01)

    def scroll(self, first, last, per_s):
        way = 1 if last >= first else -1
        self._paced([("slice", number) for number in range(first, last + way, way)], per_s)

    def zoom(self, factor):
        self._do("zoom", factor)

    def drag(self, dx_px, dy_px, seconds):
        steps = round(30 * seconds)
        self._paced([("pan", dx_px / steps, dy_px / steps)] * steps, 30)

    def flip(self):
        self._do("flip")

    def turn(self):
        self._do("turn")

    def invert(self):
        self._do("invert")

    def window(self, center, width):
        self._do("window", center, width)

    def states(self):
        """(t_s on time.time(), name, slice, to_image, viewport_px) of each frame that it has painted."""
        return list(self._states)

    def _paced(self, commands, per_s):
        began_s = time.monotonic()
        for number, command in enumerate(commands, 1):
            self._do(*command)
            time.sleep(max(0, began_s + number / per_s - time.monotonic()))

    def _do(self, *words):
        print(*words, file=self._process.stdin, flush=True)
        self._done.get(timeout=60)

    def _listen(self):
        with contextlib.suppress(ValueError):  # its pipe is closed at the end
            for line in self._process.stdout:
                match line.split():
                    case ["state", t_s, name, slice, *numbers]:
                        numbers = tuple(map(float, numbers))
                        self._states.append((float(t_s), name, int(slice), numbers[:6], numbers[6:]))
                    case ["gone", t_s]:
                        self._states.append((float(t_s), None, 0, None, None))
                    case ["done"]:
                        self._done.put(None)
