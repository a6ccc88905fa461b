"""The engine's side of the Tobii bridge: installs it, confirms consent, starts it and talks to it."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import msgspec

from engine.errors import UserError
from engine.screen import Screen

ATTRIBUTION = "Eye Tracking by Tobii"
REPLY_S = 30.0  # searching for trackers and computing a calibration each take seconds
SDK, LEGACY_SDK = "2.1.0", "1.11.0"
NOT_FOUND = (
    "If Tobii Pro Eye Tracker Manager does not show it either, check its cable and power. "
    "An X2, X3-120, TX300 or other older model is not supported by Tobii's SDK 2: run `engine setup-tobii --legacy`, "
    "which installs SDK 1.11. With SDK 2, a Spectrum is found only once Tobii Pro Network Runtime is installed."
)
_CONSENT = f"""{ATTRIBUTION}. This session stores the reader's gaze and passes it to other programs.
Tobii's licence requires that you, the facilitator, take responsibility to:
  1. get the reader's explicit consent;
  2. tell the reader what is collected, for what purpose, and that it will serve no other;
  3. delete the reader's data for good if they do not consent.
Type yes to confirm: """


class Tracker(msgspec.Struct, frozen=True):
    model: str
    serial: str
    address: str
    rate_hz: float
    size_mm: tuple[float, float]  # of the display that it was set up for
    calibrated: bool

    def problems(self, screen: Screen | None) -> list[tuple[str, str]]:
        """What would put its gaze on the wrong pixel, each with its fix."""
        found = []
        if screen and any(abs(a / b - 1) > 0.03 for a, b in zip(self.size_mm, screen.size_mm, strict=True)):
            sizes = "{:.0f}x{:.0f} mm, but the graph's screen is {:.0f}x{:.0f} mm"
            found.append(
                (
                    f"The tracker is set up for a display of {sizes.format(*self.size_mm, *screen.size_mm)}.",
                    "Correct `size_mm`, or the display set-up in Tobii Pro Eye Tracker Manager.",
                )
            )
        if not self.calibrated:
            found.append(("The tracker has no calibration.", "Run `engine calibrate`."))
        return found


def default_python() -> Path:
    """The bridge's interpreter, where `install` puts it."""
    return Path.home() / ".gaze-engine/tobii" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def find_python(given: Path | str | None = None) -> Path:
    python = Path(given or default_python())
    if not python.is_file():
        fix = "Correct the source's `python`, or remove it and run" if given else "Run"
        raise UserError(f"The Tobii bridge has no Python at {python}. {fix} `engine setup-tobii`.")
    return python


def install(python: str, legacy: bool = False) -> None:
    """Give the bridge an environment of its own. uv downloads Python 3.10 if this machine has none."""
    try:
        from uv import find_uv_bin
    except ImportError:
        raise UserError('This needs the tobii extra. In the engine\'s folder, run: pip install ".[tobii]"') from None
    sdk = LEGACY_SDK if legacy else SDK
    environment = os.environ | {"PYENV_VERSION": "3.10"}  # or pyenv would hide a 3.10 that it holds
    for step in (
        ("venv", "--quiet", "--no-project", "--clear", "--python", python, str(default_python().parents[1])),
        ("pip", "install", "--python", str(default_python()), f"tobii-research=={sdk}", "pylsl>=1.18.5"),
    ):
        if subprocess.run([find_uv_bin(), *step], env=environment).returncode:
            raise UserError(
                "The Tobii bridge was not installed; the reason is above. It needs PyPI and Python 3.10, "
                "which `--python PATH` can name."
            )


def confirm_consent() -> None:
    """Ask at the terminal. The licence wants this at every start, so no setting can answer for it."""
    print(_CONSENT, end="", file=sys.stderr, flush=True)
    if not sys.stdin or sys.stdin.readline().strip().casefold() != "yes":
        raise UserError("Consent was not confirmed, so nothing was recorded. Start again and type yes.")


class Bridge:
    """A running bridge. It ends with `close`, or with this process. Each method waits for the tracker."""

    def __init__(self, python: Path | str | None = None, notify: Callable[[str], None] = print) -> None:
        self._notify = notify
        self._replies: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._python = find_python(python)
        self._process = subprocess.Popen(
            [self._python, "-B", Path(__file__).with_name("tobii_bridge.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def trackers(self, wanted: str | None = None) -> list[Tracker]:
        """The trackers with this serial number or address, or all. Takes no gaze, so needs no consent."""
        return msgspec.convert(self._ask("trackers", wanted=wanted), list[Tracker])

    def connect(self, source_id: str, wanted: str | None = None, rate_hz: float | None = None) -> Tracker:
        """Publish the tracker's gaze to LSL under `source_id`. Consent must have been confirmed."""
        if found := self._ask("connect", source_id=source_id, wanted=wanted, rate_hz=rate_hz):
            return msgspec.convert(found, Tracker)
        raise UserError(f"No Tobii tracker{f' {wanted!r}' if wanted else ''} was found. {NOT_FOUND}")

    def enter(self) -> None:
        """Start a calibration."""
        self._ask("enter")

    def collect(self, x: float, y: float) -> bool:
        """Collect gaze at the target on show, in 0-1 of the monitor from its top left. False: try again."""
        return bool(self._ask("collect", x=x, y=y))

    def discard(self, x: float, y: float) -> None:
        """Forget what was collected at this target."""
        self._ask("discard", x=x, y=y)

    def apply(self) -> bool:
        """Compute the calibration and put it to use. False if there was too little to go on."""
        return bool(self._ask("apply"))

    def leave(self) -> None:
        """End the calibration, applied or not."""
        self._ask("leave")

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # it has died with a command unread
            self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()
        self._process.wait()
        self._listener.join(5)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, command: str, **arguments: object) -> Any:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # if it has died, the listener says why
            self._process.stdin.write(json.dumps({"do": command, **arguments}).encode() + b"\n")
            self._process.stdin.flush()
        try:
            reply = self._replies.get(timeout=REPLY_S)
        except queue.Empty:
            self._process.kill()  # a late answer would be taken for the next command's
            raise UserError("The Tobii tracker does not answer. Unplug it, plug it in and try again.") from None
        if "ended" in reply:
            self._replies.put(reply)  # for every later command too
            raise UserError(
                f"The Tobii bridge under {self._python} ended ({reply['ended']}). "
                "If that happens again, run `engine setup-tobii`."
            )
        if "error" in reply:
            raise UserError(reply["error"])
        return reply["result"]

    def _listen(self) -> None:
        assert self._process.stdout
        last_words = "without a message"
        with self._process.stdout as lines:
            for line in lines:
                try:
                    message = msgspec.json.decode(line, type=dict[str, Any])
                except ValueError:  # a traceback, or the SDK's own output
                    last_words = line.decode(errors="replace").strip() or last_words
                    continue
                if "notice" in message:
                    self._notify(message["notice"])
                else:
                    self._replies.put(message)
        self._replies.put({"ended": last_words})
