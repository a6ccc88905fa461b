"""EyeLink ASC, the text that edf2asc makes of a recording.

A first pass reads the tracker's settings and the experiment's messages, because a trial may name its image
only after its samples. The second pass reads the samples.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.arrays import Floats, Ints
from engine.files.asc_images import NUMBER, Timeline, numbers_in
from engine.files.asc_trials import Sent, matters, timelines
from engine.files.fixations import Rows, fixation_recording, on_image
from engine.files.recording import Recording, Request
from engine.files.samples import Piece, sample_recording
from engine.files.shown import Shown, placed
from engine.files.table import Chunk, Table, runs
from engine.files.text import Text
from engine.messages import Gaze

MAX_MESSAGES = 1_000_000  # of those that are used; a trial has about ten

_USED = re.compile(rf"\n(?:(START|END|SAMPLES)\b|MSG[ \t]+({NUMBER})[ \t]+(?:(-?\d{{1,9}})[ \t]+)?)(.*)", re.IGNORECASE)
_FIXATION = re.compile(rf"\n(EFIX)[ \t]+([LR])((?:[ \t]+{NUMBER}){{5}})")


class _Setup(NamedTuple):
    """The tracker's settings from one line on."""

    line: int = 0
    eyes: str = ""  # L, R or LR
    box: tuple[float, ...] = ()  # left, top, right and bottom of the screen, in the units of gaze
    rate_hz: float = 0
    block: int = -1  # counts START lines

    def to_px(self, xy: Floats, screen_px: tuple[int, int]) -> Floats:
        if not self.box:
            return xy
        signs = np.sign(np.subtract(self.box[2:], self.box[:2]))
        xy_px: Floats = (xy - self.box[:2]) * signs * np.divide(screen_px, _size_px(self.box))
        return xy_px


def is_asc(lines: list[str]) -> bool:
    signature = r"\*\* (CONVERTED FROM|TYPE: EDF)|MSG\s+\d|START\s+\d+\s+(LEFT|RIGHT)|SAMPLES\s+(GAZE|HREF)"
    return any(re.match(signature, line, re.IGNORECASE) for line in lines)


def read_asc(request: Request, text: Text) -> Recording:
    if request.columns.keys() - {"image_id"}:
        raise request.error("in an ASC file, --column can only choose the variable for image_id.")
    setups, sent = _survey(request, text)
    box = next((setup.box for setup in setups if setup.box and setup.eyes), ())
    if not any(re.search(r"\n\d+[ \t]", block) for _, block in text.blocks()) and any(_found(text, _FIXATION)):
        return _read_events(request, text, setups, sent, request.screen_px(_size_px(box) if box else None))
    screen = request.geometry(size_px=_size_px(box) if box else None)
    both_eyes = any(setup.eyes == "LR" for setup in setups)
    setup_lines, shows = np.array([s.line for s in setups]), _shows(request, screen.size_px, sent)

    def pieces() -> Iterator[Piece]:
        last_ms = np.nan
        for line, block in text.blocks():
            lines = pc.split_pattern(pa.array([block]), "\n").flatten()
            rows = np.flatnonzero(pc.ascii_is_decimal(pc.utf8_slice_codeunits(lines, 0, 1)))
            in_force = setup_lines.searchsorted(line + rows) - 1
            for stretch in runs(len(rows), in_force):
                setup = setups[in_force[stretch.start]]
                t_ms, eyes_px, pupils = _samples(text, setup, lines.take(rows[stretch]), line + rows[stretch], block)
                if setup.rate_hz == 2000:  # unless edf2asc is given -ftime, it stamps two samples alike
                    t_ms, last_ms = t_ms + 0.5 * (np.diff(t_ms, prepend=last_ms) == 0), t_ms[-1]
                eyes_px = setup.to_px(eyes_px, screen.size_px)
                if both_eyes and setup.eyes != "LR":
                    eyes_px = np.insert(eyes_px, int(setup.eyes == "L"), np.nan, axis=1)
                    pupils = np.insert(pupils, int(setup.eyes == "L"), np.nan, axis=1)
                gaze = Gaze(t_ms / 1e3, eyes_px, {"pupil_au": pupils})
                marks = shows[setup.block]
                showing = np.searchsorted([start_ms for start_ms, _ in marks], t_ms, side="right") - 1
                for run in runs(len(t_ms), showing):
                    yield Piece(gaze.part(run), marks[showing[run.start]][1], block=setup.block)

    return sample_recording("EyeLink ASC", request, screen, pieces, text.progress)


def _shows(request: Request, screen_px: tuple[int, int], sent: list[Sent]) -> list[Timeline]:
    """By block. The last stands for samples ahead of any START."""
    return [*timelines(request, screen_px, sent), [(-np.inf, Shown())]]


def _read_events(
    request: Request, text: Text, setups: list[_Setup], sent: list[Sent], screen_px: tuple[int, int]
) -> Recording:
    """A file without samples still has EyeLink's own fixations. One eye's are read, or dwell would count twice."""
    request.note("It has no samples, so EyeLink's own fixations are read.")
    shows, setup_lines = _shows(request, screen_px, sent), np.array([setup.line for setup in setups])
    named = any(shown.image_id for marks in shows for _, shown in marks)
    found = [(line, each[2], numbers_in(each[3])) for line, each in _found(text, _FIXATION)]
    eyes = Counter((setups[setup_lines.searchsorted(line) - 1].block, eye) for line, eye, _ in found)
    ids, values = [], []
    for line, eye, (start_ms, end_ms, duration_ms, *xy) in found:
        setup = setups[setup_lines.searchsorted(line) - 1]
        shown = [shown for t_ms, shown in shows[setup.block] if t_ms <= (start_ms + end_ms) / 2][-1]
        if eye != max("RL", key=lambda side: eyes[setup.block, side]) or (not shown.image_id and named) or shown.idle:
            continue
        xy_px, panes = setup.to_px(np.array([xy]), screen_px), (shown, *shown.beside)
        shares = [on_image(xy_px, placed(request, screen_px, pane).rect_px or ())[0] for pane in panes]
        nearest = int(np.abs(np.subtract(shares, 0.5)).max(axis=1).argmin())
        ids.append((panes[nearest].image_id, "", str(shown.trial or "")))
        values.append((*shares[nearest], abs(duration_ms) / 1e3, start_ms / 1e3))
    table = np.reshape(values, (-1, 4))
    columns = (pa.array([row[i] for row in ids], pa.string()) for i in range(3))
    rows = Rows.of(*columns, xy=table[:, :2], duration_s=table[:, 2], start_s=table[:, 3])
    return fixation_recording("EyeLink ASC events", request, [rows])


def _samples(text: Text, setup: _Setup, rows: pa.Array, lines: Ints, block: str) -> tuple[Floats, Floats, Floats]:
    """Time, then x, y and pupil for each eye. Optional columns, which vary, come after these."""
    if not setup.eyes:
        raise text.error("no START line says which eyes these are. Run edf2asc without -s.", lines[0])
    names = ["time", *(f"{eye.lower()}_{part}" for eye in setup.eyes for part in ("x", "y", "pupil"))]
    cells = pc.ascii_split_whitespace(rows, max_splits=len(names))
    if (short := pc.list_value_length(cells).to_numpy() < len(names)).any():
        problem = f"this sample has fewer than {len(names)} values. Delete the line if it was cut off."
        raise text.error(problem, lines[short.argmax()])
    columns = {name: pc.list_element(cells, i) for i, name in enumerate(names)}
    chunk = Chunk(Table(text, names, "\t", 0), columns, lines, block)
    points, pupils = [name for name in names[1:] if "pupil" not in name], map(chunk.numbers, names[3::3])
    return chunk.numbers("time", required=True), chunk.points(*points), np.column_stack(list(pupils))


def _size_px(box: tuple[float, ...]) -> tuple[int, int]:
    """Most scripts give the last pixel (1919) and some the count (1920). Screens have even sides."""
    width, height = (round(abs(end - start)) for start, end in zip(box[:2], box[2:], strict=True))
    return width + width % 2, height + height % 2


def _found(text: Text, pattern: re.Pattern[str]) -> Iterator[tuple[int, re.Match[str]]]:
    """With its line, each match of a pattern that starts with a line break."""
    for line, block in text.blocks():
        counted = 0
        for found in pattern.finditer("\n" + block):
            line, counted = line + block.count("\n", counted, found.start()), found.start()
            yield line, found


def _survey(request: Request, text: Text) -> tuple[list[_Setup], list[Sent]]:
    """The settings by line, and the lines that bear on trials and images."""
    setups, sent, gaze_coords = [_Setup()], list[Sent](), False
    for line, found in _found(text, _USED):
        setup, rest = setups[-1]._replace(line=line), found[4].strip()
        words = rest.upper().split() or [""]
        kind = (found[1] or "").upper()
        if len(setups) + len(sent) > MAX_MESSAGES:
            raise text.error(f"it has over {MAX_MESSAGES:,} trial messages. Split it.", line)
        if kind in ("START", "END"):
            sent.append(Sent((numbers_in(rest) or [0])[0], kind, is_message=False))
        if kind == "SAMPLES" and words[0] != "GAZE":
            raise text.error("samples are not positions on the screen. Run edf2asc with -sg.", line)
        if kind in ("START", "SAMPLES"):
            eyes = "L" * ("LEFT" in words) + "R" * ("RIGHT" in words)
            rate_hz = (numbers_in(rest) or [0])[0] if kind == "SAMPLES" else setup.rate_hz
            setups.append(
                setup._replace(eyes=eyes or setup.eyes, rate_hz=rate_hz, block=setup.block + (kind == "START"))
            )
        elif kind:
            continue
        elif words[0] == "RECCFG":
            if words[-1] in ("L", "R", "LR"):
                setups.append(setup._replace(eyes=words[-1]))
        elif words[0] in ("GAZE_COORDS", "DISPLAY_COORDS"):
            box = tuple(numbers_in(rest))
            if len(box) != 4 or 0 in _size_px(box):
                raise text.error(f"{words[0]} needs the screen's left, top, right and bottom.", line)
            if setup.box and _size_px(box) != _size_px(setup.box):
                request.note("GAZE_COORDS and DISPLAY_COORDS vary. Gaze is taken to span the whole screen.")
            if (gaze_coords := gaze_coords or words[0] == "GAZE_COORDS") == (words[0] == "GAZE_COORDS"):
                setups.append(setup._replace(box=box))
        elif matters(request, rest):  # a number before a message says how many ms earlier it applies
            sent.append(Sent(numbers_in(found[2])[0] - int(found[3] or 0), rest))
    return setups, sent
