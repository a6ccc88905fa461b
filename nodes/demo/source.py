"""The simulated reader, in front of a window that sends no events. A `follow` node has to see what it shows."""

import collections
import contextlib
import json
import subprocess
import threading
from collections.abc import Iterator

import mss
import numpy as np

from engine.arrays import Floats
from engine.errors import UserError
from engine.messages import Event, Gaze, Input
from engine.node import Emit, Run
from engine.packages import command_for
from nodes.follow.camera import require_screen
from nodes.simulation.phantom import SIDE_PX
from nodes.simulation.session import fit
from nodes.sources.simulated import Simulated
from nodes.viewer.outlets import events_id

LINGER_S = 1.5  # of blank window at the end, in which the last image is seen to have gone


def leftmost_monitor_px() -> tuple[int, int]:
    """The size of monitor 1, on which the window opens."""
    require_screen()
    try:
        with mss.MSS() as screens:
            monitor = min(screens.monitors[1:], key=lambda each: (each["left"], each["top"]))
    except mss.ScreenShotError as error:
        raise UserError(f"The screen cannot be watched ({error}). Check that it is on and unlocked.") from None
    return monitor["width"], monitor["height"]


class SimulatedOnScreen(Simulated):
    """The window says where its image lies to the simulated eyes alone, so that it can be moved and resized."""

    events: str | None = "SimulatedEvents"  # the follow node's stream, which no real session then takes for its own
    own_clock: bool = False  # the screen runs in real time

    def gather(self, run: Run) -> None:
        if self.speed != 1 or not any(spec.role == "follow" for spec in run.graph.nodes.values()):
            raise UserError("This source needs a `follow` node and `speed: 1`. `engine init DIR --follow` writes both.")
        self._screen = run.screen
        # The images are written now, because the follow node indexes their folder as it starts.
        collections.deque(self._simulate(self.own_images(run.study)), maxlen=0)

    def messages(self) -> Iterator[Input]:
        for message in self._simulate(None):
            yield message
        assert isinstance(message, Gaze)
        t_s = message.t_s[-1] + np.arange(1, LINGER_S * self.rate_hz) / self.rate_hz
        yield Gaze(t_s, np.repeat(message.eyes_px[:1], len(t_s), axis=0))

    def start(self, run: Run) -> None:
        self._planned_px = fit((SIDE_PX, SIDE_PX), run.screen)
        command = *command_for("nodes.demo.window"), str(self.own_images(run.study))
        self._window = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        self._places = (np.multiply(json.loads(line), run.screen.size_px * 2) for line in self._window.stdout or ())
        if (shown_px := next(self._places, None)) is None:
            raise UserError("The demo's window did not open; the reason is above.")
        self._shown_px = shown_px
        super().start(run)

    def stream(self, emit: Emit, stop: threading.Event) -> None:
        def watch() -> None:
            for shown_px in self._places:
                self._shown_px = shown_px
            stop.set()  # the window was closed

        (watcher := threading.Thread(target=watch)).start()
        try:
            super().stream(emit, stop)
        finally:
            self._window.kill()
            watcher.join()
            self._window.wait()

    def _open_events(self) -> str:
        return events_id(self._run.session_id)

    def _send_event(self, event: Event, t_s: float) -> None:
        with contextlib.suppress(OSError):  # a closed window ends the run
            print(json.loads(event.text).get("image_id", ""), file=self._window.stdin)

    def _send_gaze(self, values: Floats, t_s: Floats) -> None:
        planned, shown = self._planned_px, self._shown_px
        on_image = (values.reshape(-1, 2) - planned[:2]) / planned[2:]
        super()._send_gaze((shown[:2] + on_image * shown[2:]).reshape(values.shape), t_s)
