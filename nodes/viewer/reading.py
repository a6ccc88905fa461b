"""The screen on which one image is read."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from pylsl import local_clock

from engine import events
from engine.arrays import Floats
from engine.messages import Event
from engine.stage import NO_DRIFT
from nodes.sources.tobii import Tobii
from nodes.sources.tobii_client import ATTRIBUTION
from nodes.viewer import preview
from nodes.viewer.hanging import Hanging
from nodes.viewer.scene import ACCENT, DIM, GOOD, WARN, Card, Scene
from nodes.viewer.station import QUIT, Station
from nodes.viewer.targets import calibrate, check_drift
from nodes.viewer.window import Gesture

BOUNCE_S = 0.2  # an answer this soon was meant for the image before
STOPPED_PATIENCES = 10  # some trackers send nothing while the reader looks away, so silence is a pause at first
LABELS = {"n": 0, "0": 0, "a": 1, "1": 1}
HELP = (
    ("N or 0", "Normal, and on to the next image"),
    ("A or 1", "Abnormal, and on to the next image"),
    ("Backspace", "Back to the image before, to correct it"),
    ("T", "Start and end a trace with your eyes"),
    ("R", "Remove the last trace"),
    ("M", "Mark a slice that shows a finding"),
    ("P or Esc", "Pause"),
    ("D, C", "After this image: drift check, calibration"),
    ("Left drag", "Window and level"),
    ("Right drag, Ctrl+wheel", "Zoom"),
    ("Middle drag, Shift+drag", "Pan"),
    ("Wheel, ↑ ↓", "Scroll a stack; zoom a single image"),
    ("F, double click", "Reset the view"),
    ("Enter", "Go on"),
)


@dataclass
class Task:
    """What the reader has done with an image. It is kept for going back."""

    image_id: str
    began: tuple[int, events.Drift] | None = None  # where in the journal it was first shown, and the drift then
    marked: set[int] = field(default_factory=set)  # slices
    traces: list[tuple[int, list[Floats]]] = field(default_factory=list)  # slice, and all its borders by then
    label: int | None = None


class ReadingScreen:
    def __init__(self, station: Station, task: Task, hanging: Hanging, reader: str | None, can_go_back: bool) -> None:
        self.afterwards: Callable[[Station], None] | None = None  # a check that the reader has asked for
        self._station, self._task, self._hanging = station, task, hanging
        self._reader, self._can_go_back = reader, can_go_back
        self._tracing = self._hidden = False
        self._note = "" if task.label is None else f"You answered {('normal', 'abnormal')[task.label]}. Answer again:"
        self._told, self._resumed_s = hanging.view(), -math.inf

    def run(self, before: list[events.ViewerEvent], once_shown: Callable[[], None]) -> tuple[str, events.ImageOff]:
        """Until the reader has "answered" or gone "back", or the tracker has "stopped".

        The caller sends the `image_off` with the next frame, and those `before` go with this one.
        """
        station, task, link = self._station, self._task, self._station.link
        shown = self._hanging.image_on(self._reader, continues=task.began is not None)
        task.began = task.began or (link.position, link.drift)
        shown_s = local_clock()
        self._draw(*before, shown, self._told)
        once_shown()
        while True:
            given = station.step()
            if local_clock() - max(link.sample_s, self._resumed_s) > STOPPED_PATIENCES * station.settings.patience_s:
                return "stopped", events.ImageOff(interrupted=True)
            if self._hidden == station.sees_eyes:
                self._hidden = not self._hidden
                self._draw(events.Pause() if self._hidden else events.Resume())
            # Keys work while the image is hidden, because the reader may be looking at the keyboard.
            if given.name in LABELS and local_clock() > shown_s + BOUNCE_S:
                if answer := self._answer(LABELS[given.name]):
                    return "answered", answer
            elif given.name == "backspace" and self._can_go_back and not self._tracing:
                return "back", events.ImageOff(interrupted=True)
            elif given.name:
                self._act(given)

    def _answer(self, label: int) -> events.ImageOff | None:
        task, is_stack = self._task, self._hanging.is_stack
        positive = sorted(task.marked.union(number for number, _ in task.traces))
        if self._tracing:
            self._note = "End the trace first."
        elif label == 0 and positive:
            what = "traces (R)" if task.traces else f"mark (M) on slice {positive[0] + 1}"
            self._note = f"Remove your {what} before answering normal."
        elif label == 1 and is_stack and not positive:
            self._note = "First mark (M) or trace (T) the slices that show the finding."
        else:
            task.label = label
            return events.ImageOff(1, positive if is_stack else None) if label else events.ImageOff(0)
        self._draw()
        return None

    def _act(self, given: Gesture) -> None:
        station, hanging, task, changes = self._station, self._hanging, self._task, list[events.ViewerEvent]()
        if given.text:
            self._note = ""
        match given.name:
            case "level":
                hanging.level(given.by)
            case "pan":
                hanging.pan(given.by)
            case "zoom":
                hanging.magnify(math.exp(-given.by.imag / 300), given.at_px)
            case "wheel" | "up" | "down" if hanging.is_stack:
                if not self._tracing:  # a trace lies in one slice
                    hanging.scroll({"up": -1, "down": 1}.get(given.name, int(given.by.real)))
            case "wheel" | "wheel zoom":
                hanging.magnify(1.2**-given.by.real, given.at_px)
            case "fit" | "f":
                hanging.reset()
            case "m" if hanging.is_stack:
                task.marked ^= {hanging.slice}
            case "t" if self._tracing:
                changes = self._review()
            case "t":
                self._tracing, changes = True, [events.TraceOn()]
                station.pool.submit(preview.outlines, station.link, [], hanging.image, None)  # loads it meanwhile
            case "r" if self._tracing or task.traces:
                if not self._tracing:
                    task.traces.pop()
                self._tracing, changes = False, [events.TraceRejected()]
            case "d":
                self.afterwards, self._note = check_drift, "A drift check follows this image."
            case "c":
                self.afterwards, self._note = calibrate, "A calibration follows this image."
            case "p" | "esc" | "away":
                undo = [("U", "Undo the drift correction, and go on")] * (station.link.drift != NO_DRIFT)
                text = "Gaze does not count while the image is hidden. If you end the session, it is shown again."
                changes = self._pause(Card("Paused", text, [("Enter", "Go on"), *undo, QUIT]), also=("p",))
            case "h" | "?":
                is_tobii = isinstance(station.link.header.graph.build(station.link.source), Tobii)
                changes = self._pause(Card("Keys and mouse", ATTRIBUTION if is_tobii else "", HELP), also=("h", "esc"))
        self._draw(*changes)

    def _pause(self, card: Card, also: tuple[str, ...]) -> list[events.ViewerEvent]:
        self._station.show(Scene(card=card), events.Pause())
        while (key := self._station.ask(card, also=also)) not in ("enter", "u", *also):  # the help names others too
            pass
        return [*[NO_DRIFT] * (key == "u"), *self._resume()]

    def _resume(self) -> list[events.ViewerEvent]:
        self._hidden, self._resumed_s = not self._station.sees_eyes, local_clock()
        return [] if self._hidden else [events.Resume()]

    def _review(self) -> list[events.ViewerEvent]:
        """Show the mask. Looking at it is no part of the reading, which pauses."""
        station, link, hanging, task = self._station, self._station.link, self._hanging, self._task
        assert task.began
        self._tracing, (position, drift) = False, task.began
        scene = dataclasses.replace(self._scene(), keys=(), prompt=("Making the mask…", DIM))
        station.show(scene, events.TraceOff(), events.Pause())
        station.catch_up()
        messages = [Event(0.0, events.to_json(drift)), *link.since(position)]
        work = station.pool.submit(preview.outlines, link, messages, hanging.image, hanging.view().slice)
        borders, earlier = station.wait(work), self._borders()
        if sum(map(len, borders)) == sum(map(len, earlier)):
            self._note = "That trace gave no new outline."
            return [events.TraceRejected(), *self._resume()]
        keys = [("Enter", "accept"), ("R", "redo"), ("Esc", "discard")]
        station.show(
            dataclasses.replace(scene, outlines=self._placed(borders, WARN), prompt=("Your mask", WARN), keys=keys)
        )
        while (name := station.step().name) not in ("enter", "space", "r", "esc"):
            pass
        if name in ("enter", "space"):
            task.traces.append((hanging.slice, borders))
            return self._resume()
        self._note = "Press T when you are ready to trace again." if name == "r" else ""
        return [events.TraceRejected(), *self._resume()]

    def _borders(self) -> list[Floats]:
        return dict(self._task.traces).get(self._hanging.slice, [])

    def _placed(self, borders: list[Floats], colour: str) -> list[tuple[Floats, str]]:
        rect = self._hanging.rect
        return [(border * rect[2:] + rect[:2], colour) for border in borders]

    def _scene(self) -> Scene:
        hanging, task = self._hanging, self._task
        keys = [("N", "normal"), ("A", "abnormal"), ("T", "trace"), *[("M", "mark")] * hanging.is_stack]
        prompt = self._note, WARN
        if self._tracing:
            keys, prompt = [("T", "end"), ("R", "discard")], (self._note or "Follow the border with your eyes.", ACCENT)
        elif not self._note:
            keys += [*[("Backspace", "back")] * self._can_go_back, ("P", "pause"), ("H", "help")]
        marks = "Marked     " if hanging.slice in task.marked else ""
        picture, outlines = (hanging.pixels(), hanging.rect), self._placed(self._borders(), GOOD)
        return Scene(picture, outlines, prompt=prompt, keys=keys, status=marks + hanging.status())

    def _draw(self, *changes: events.ViewerEvent) -> None:
        if (view := self._hanging.view()) != self._told:
            self._told, changes = view, (view, *changes)
        hidden = Scene(card=self._station.no_eyes([("P", "Pause, or end the session")]), prompt=(self._note, WARN))
        self._station.show(hidden if self._hidden else self._scene(), *changes)
