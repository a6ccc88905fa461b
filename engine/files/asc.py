"""EyeLink ASC, the text that edf2asc makes of a recording.

A first pass reads the tracker's settings and the Data Viewer messages, because a trial may name its image
only after its samples. The second pass reads the samples.
"""

import re
from collections.abc import Iterator
from pathlib import PureWindowsPath
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from engine.arrays import Floats, Ints
from engine.files.recording import Recording, Request
from engine.files.samples import FILLS_SCREEN, Piece, Shown, sample_recording
from engine.files.table import Chunk, Table, runs
from engine.files.text import Text
from engine.messages import Gaze

MAX_MESSAGES = 1_000_000  # of those that are used; a trial has about ten

_NUMBER = r"-?\d{1,15}(?:[.,]\d+)?"
_USED = re.compile(
    rf"\n(?:(START|END|SAMPLES)\b|MSG[ \t]+({_NUMBER})[ \t]+(?:(-?\d{{1,9}})[ \t]+)?"
    r"(GAZE_COORDS|DISPLAY_COORDS|RECCFG|TRIALID|TRIAL_RESULT"
    r"|!V IMGLOAD|!V CLEAR|!V TRIAL_VAR image(?:_id)?)\b)(.*)",
    re.IGNORECASE,
)
_IMAGE = re.compile(rf"(FILL|CENTER|TOP_LEFT)\s+(\S.{{0,999}}?)((?: +{_NUMBER}){{0,4}})", re.IGNORECASE)


class _Setup(NamedTuple):
    """The tracker's settings from one line on."""

    line: int = 0
    eyes: str = ""  # L, R or LR
    box: tuple[float, ...] = ()  # left, top, right and bottom of the screen, in the units of gaze
    rate_hz: float = 0


def is_asc(lines: list[str]) -> bool:
    signature = r"\*\* (CONVERTED FROM|TYPE: EDF)|MSG\s+\d|START\s+\d+\s+(LEFT|RIGHT)|SAMPLES\s+(GAZE|HREF)"
    return any(re.match(signature, line, re.IGNORECASE) for line in lines)


def read_asc(request: Request, text: Text) -> Recording:
    setups, marks = _survey(request, text)
    box = next((setup.box for setup in setups if setup.box and setup.eyes), ())
    screen = request.geometry(size_px=_size_px(box) if box else None)
    both_eyes = any(setup.eyes == "LR" for setup in setups)
    setup_lines, mark_ms = np.array([s.line for s in setups]), np.array([t_ms for t_ms, _ in marks])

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
                if setup.box:
                    signs = np.sign(np.subtract(setup.box[2:], setup.box[:2]))
                    eyes_px = (eyes_px - setup.box[:2]) * signs * np.divide(screen.size_px, _size_px(setup.box))
                if both_eyes and setup.eyes != "LR":
                    eyes_px = np.insert(eyes_px, int(setup.eyes == "L"), np.nan, axis=1)
                    pupils = np.insert(pupils, int(setup.eyes == "L"), np.nan, axis=1)
                gaze = Gaze(t_ms / 1e3, eyes_px, {"pupil_au": pupils})
                showing = mark_ms.searchsorted(t_ms, side="right") - 1
                for run in runs(len(t_ms), showing):
                    yield Piece(gaze.part(run), marks[showing[run.start]][1])

    return sample_recording("EyeLink ASC", request, screen, pieces, text.progress)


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


def _numbers(words: str) -> list[float]:
    return [float(number.replace(",", ".")) for number in re.findall(_NUMBER, words)]


def _lines(text: Text) -> Iterator[tuple[int, str, float, str]]:
    """(line, keyword, ms, the rest) of each line that `_survey` uses."""
    for line, block in text.blocks():
        counted = 0
        for found in _USED.finditer("\n" + block):
            line, counted = line + block.count("\n", counted, found.start()), found.start()
            # A number before a message says how many ms earlier it applies.
            t_ms = _numbers(found[2] or "0")[0] - int(found[3] or 0)
            yield line, (found[1] or found[4]).upper(), t_ms, found[5].strip()


def _survey(request: Request, text: Text) -> tuple[list[_Setup], list[tuple[float, Shown]]]:
    """The settings by line, and what was shown from each time (ms) on."""
    setups, marks = [_Setup()], [(-np.inf, Shown())]
    trial_mark, recorded, gaze_coords = 0, False, False
    for line, word, t_ms, rest in _lines(text):
        setup, words = setups[-1]._replace(line=line), rest.upper().split()
        if len(setups) + len(marks) > MAX_MESSAGES:
            raise text.error(f"it has over {MAX_MESSAGES:,} trial messages. Split it.", line)
        if word == "SAMPLES" and words[:1] != ["GAZE"]:
            raise text.error("samples are not positions on the screen. Run edf2asc with -sg.", line)
        if word in ("START", "SAMPLES"):
            eyes = "L" * ("LEFT" in words) + "R" * ("RIGHT" in words)
            rate_hz = (_numbers(rest) or [0])[0] if word == "SAMPLES" else setup.rate_hz
            setups.append(setup._replace(eyes=eyes or setup.eyes, rate_hz=rate_hz))
            recorded = False
        elif word == "END":
            recorded = True
        elif word == "RECCFG":
            if words[-1:] in (["L"], ["R"], ["LR"]):
                setups.append(setup._replace(eyes=words[-1]))
        elif word.endswith("_COORDS"):
            box = tuple(_numbers(rest))
            if len(box) != 4 or 0 in _size_px(box):
                raise text.error(f"{word} needs the screen's left, top, right and bottom.", line)
            if setup.box and _size_px(box) != _size_px(setup.box):
                request.note("GAZE_COORDS and DISPLAY_COORDS vary. Gaze is taken to span the whole screen.")
            if (gaze_coords := gaze_coords or word == "GAZE_COORDS") == (word == "GAZE_COORDS"):
                setups.append(setup._replace(box=box))
        elif word == "TRIALID":
            trial_mark, recorded = len(marks), False
            marks.append((t_ms, Shown()))
        elif word in ("TRIAL_RESULT", "!V CLEAR"):
            marks.append((t_ms, Shown()))
        else:
            shown = _image(request, text, line, rest if word == "!V IMGLOAD" else f"FILL {rest}", trial_mark)
            if word == "!V IMGLOAD" and not recorded:
                marks.append((t_ms, shown))
            elif trial_mark and not any(earlier.image_id for _, earlier in marks[trial_mark:]):
                if word != "!V IMGLOAD":
                    request.note(FILLS_SCREEN)
                marks[trial_mark:] = [(marks[trial_mark][0], shown), *marks[trial_mark + 1 :][-1:]]
            else:
                marks.append((t_ms, shown if word == "!V IMGLOAD" else marks[-1][1]))
    return setups, sorted(marks, key=lambda mark: mark[0])


def _image(request: Request, text: Text, line: int, words: str, trial: int) -> Shown:
    """`FILL path`, or `CENTER` or `TOP_LEFT` and `path x y [width height]`. The id leaves out the folders."""
    if not (found := _IMAGE.fullmatch(words.replace("\t", " "))):
        return Shown()
    anchor, name, numbers = found[1].upper(), PureWindowsPath(found[2].strip('"')).name, _numbers(found[3])
    if "\ufffd" in name:
        raise text.error("the image's name is not UTF-8 text. Save the file as UTF-8.", line)
    if anchor == "FILL" or len(numbers) < 4:
        if anchor != "FILL":
            request.note(FILLS_SCREEN)
        return Shown(name, trial=trial)
    x, y, width, height = numbers
    back = 0.5 if anchor == "CENTER" else 0
    return Shown(name, rect_px=(x - back * width, y - back * height, width, height), trial=trial)
