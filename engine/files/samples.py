"""What all sample formats share: cutting gaze into readings, and checking its units."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from engine import events
from engine.arrays import Bools, Floats
from engine.export.cells import unescape
from engine.files.recording import Recording, Request
from engine.files.table import Chunk, Table
from engine.messages import Event, Gaze
from engine.screen import Screen

CHUNK_SAMPLES = 65_536
MAX_EVENTS = 5_000_000  # a day of dragging images at 60 Hz
DISORDER_S = 0.25  # a step back in time that is longer than this is a new clock
FILLS_SCREEN = "It does not say where images lay on the screen, so each is taken to fill it."
RESTART_GAP_S = 1.0  # put between stimuli whose times restart, so that no fixation spans both


class Shown(NamedTuple):
    """What was on the screen. Each change starts a new reading."""

    image_id: str = ""  # empty between images
    reader_id: str = ""
    rect_px: tuple[float, ...] | None = None  # the whole screen by default
    size_px: tuple[float, ...] | None = None  # as large as it was shown by default
    trial: object = None  # tells two looks at one image apart


class Piece(NamedTuple):
    """One or more consecutive samples, during which nothing changed."""

    t_s: Floats
    eyes_px: Floats  # (n, eyes, 2)
    shown: Shown
    target_px: tuple[float, float] | None = None


def sample_recording(
    name: str,
    request: Request,
    screen: Screen,
    pieces: Callable[[], Iterator[Piece]],
    progress: Callable[[], float],
    sent: Sequence[Event] = (),
) -> Recording:
    """Readings come from the viewer events that were `sent`, else from the pieces, else it is all one.

    `pieces` is called twice: first to see, as early as it can, whether the file names any image.
    """
    named, empty = any('"image_on"' in event.text for event in sent), True
    for piece in pieces():
        empty = False
        if named := named or bool(piece.shown.image_id):
            break
    if empty:
        raise request.error(f"it is empty: it has no gaze samples (format: {name}).")
    source = pieces()
    if not named:
        request.note("It names no image, so it is one reading of the whole screen.")
        source = (p._replace(shown=p.shown._replace(image_id=request.stem)) for p in source)
    messages = _cut(request, screen, source)
    return Recording(name, screen, request.notes, _merge(sent, messages) if sent else messages, progress)


def is_event(chunk: Chunk, column: str) -> Bools:
    return chunk.matches(column, r'\{.*"event".*\}')


def viewer_events(table: Table, time: str, column: str, per_second: float) -> list[Event]:
    """The cells of `column` that hold a viewer's JSON, in time order."""
    sent: list[Event] = []
    for chunk in table.chunks([time, column]):
        chunk = chunk.where(is_event(chunk, column))
        t_s = chunk.numbers(time, required=True) / per_second
        sent += map(Event, t_s.tolist(), map(unescape, chunk.cells[column].to_pylist()))
        if len(sent) > MAX_EVENTS:
            raise table.text.error(f"it holds over {MAX_EVENTS:,} events. Split it.")
    return sorted(sent, key=lambda event: event.t_s)


def _merge(sent: Sequence[Event], messages: Iterator[Gaze | Event]) -> Iterator[Gaze | Event]:
    """Each event goes just before the first sample that is stamped at or after it."""
    waiting = deque(sent)
    for message in messages:
        if isinstance(message, Event):
            while waiting and waiting[0].t_s < message.t_s:
                yield waiting.popleft()
            yield message
            continue
        reached_s, done = np.maximum.accumulate(message.t_s), 0
        while done < len(reached_s):
            while waiting and waiting[0].t_s <= reached_s[done]:
                yield waiting.popleft()
            stop = int(reached_s.searchsorted(waiting[0].t_s)) if waiting else len(reached_s)
            yield Gaze(message.t_s[done:stop], message.eyes_px[done:stop])
            done = stop
    yield from waiting


def _cut(request: Request, screen: Screen, pieces: Iterable[Piece]) -> Iterator[Gaze | Event]:
    """Gaze, with the events that a viewer would have sent."""
    shown, target = None, None
    shift_s, start_s, end_s = 0.0, -np.inf, -np.inf
    for piece in _checked(request, pieces):
        t_s = piece.t_s + shift_s
        changed = piece.shown != shown
        if changed and t_s[0] < max(end_s - DISORDER_S, (start_s + end_s) / 2):
            request.note("Time restarts between stimuli; later ones are shifted to follow the earlier.")
            shift_s = end_s + RESTART_GAP_S - piece.t_s[0]
            t_s = piece.t_s + shift_s
        first_s = _edge(t_s[:16], np.min)
        if target and (changed or piece.target_px != target):
            yield Event.of(end_s, "target_off")
        if changed:
            if shown and shown.image_id:
                yield Event.of(end_s, "image_off")
            start_s = max(first_s, end_s)
            if piece.shown.image_id:
                yield image_on(request, screen, start_s, piece.shown)
        if piece.target_px and (changed or piece.target_px != target):
            yield Event.of(max(first_s, end_s), "target_on", x_px=piece.target_px[0], y_px=piece.target_px[1])
        shown, target = piece.shown, piece.target_px
        yield from _gaze(t_s, piece.eyes_px)
        last_s = just_after(_edge(t_s[:-17:-1], np.max))
        end_s = max(last_s, end_s) if end_s - last_s < DISORDER_S else last_s
    if target:
        yield Event.of(end_s, "target_off")
    if shown and shown.image_id:
        yield Event.of(end_s, "image_off")


def _gaze(t_s: Floats, eyes_px: Floats) -> Iterator[Gaze]:
    for i in range(0, len(t_s), CHUNK_SAMPLES):
        eyes = np.array(eyes_px[i : i + CHUNK_SAMPLES], np.float64, order="C")
        eyes[np.isnan(eyes[..., 0]) | np.isnan(eyes[..., 1])] = np.nan
        yield Gaze(np.array(t_s[i : i + CHUNK_SAMPLES], np.float64), eyes)


def just_after(t_s: float) -> float:
    return max(t_s + 1e-6, float(np.nextafter(t_s, np.inf)))


def image_on(request: Request, screen: Screen, t_s: float, shown: Shown) -> Event:
    rect_px = [float(side) for side in shown.rect_px or (0, 0, *screen.size_px)]
    size_px = [round(side) for side in shown.size_px or rect_px[2:]]
    reader = {"reader_id": shown.reader_id} if shown.reader_id else {}
    try:
        event = Event.of(t_s, "image_on", image_id=shown.image_id, size_px=size_px, rect_px=rect_px, **reader)
        events.parse(event.text)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise request.error(f"the image shown at {t_s:.3f} s has a bad name or size ({error}).") from None
    return event


def _edge(t_s: Floats, extreme: Callable[[Floats], float]) -> float:
    """The earliest or latest of the outermost samples, which may be out of order."""
    return float(extreme(t_s[np.abs(t_s - t_s[0]) < DISORDER_S]))


def _checked(request: Request, pieces: Iterable[Piece]) -> Iterator[Piece]:
    rate_checked, singles = False, 0
    for piece in pieces:
        singles = singles + 1 if len(piece.t_s) == 1 else 0
        if singles == 20:
            raise request.error(
                "the image or the reader changes with every row. Sort the rows by reader, image and time."
            )
        if not rate_checked and len(piece.t_s) >= 10:
            # A wrong unit is off by a factor of 1000, which no tracker's rate explains.
            rate_checked, steps_s = True, np.abs(np.diff(piece.t_s))
            if (step_s := np.median(steps_s)) > 0.3 or np.quantile(steps_s, 0.99) < 5e-5:
                raise request.error(
                    f"its samples would be {step_s:.3g} s apart, which fits no eye tracker. Check the unit "
                    "of the time column; --time-unit sets it where neither its name nor the format does."
                )
        yield piece
