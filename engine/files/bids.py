"""BIDS eye tracking: a headerless `_physio.tsv.gz` for each eye, described by inherited JSON sidecars."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from engine.arrays import Floats
from engine.files.mapping import with_roles
from engine.files.recording import PER_SECOND, Recording, Request, origin_of
from engine.files.samples import Piece, faults_of, image_off, images_on, sample_recording, viewer_events
from engine.files.shown import Shown
from engine.files.table import Table, key, table_with
from engine.files.text import Text
from engine.messages import Event, Fault, Gaze
from engine.screen import Screen

MAX_SIDECAR_BYTES = 10_000_000
_NAME = re.compile(r"(.*)_recording-([^_]+)_physio\.tsv(\.gz)?")
_MM = {"mm": 1, "cm": 10, "m": 1000}
_SPELLED = {"second": "s", "sec": "s", "millisecond": "ms", "microsecond": "us", "pixel": "px"}


class _Column(msgspec.Struct, rename="pascal"):
    units: str = ""

    @property
    def unit(self) -> str:
        unit = key(self.units)
        return _SPELLED.get(unit.removesuffix("s"), unit)


class _Display(msgspec.Struct, rename="pascal"):
    screen_resolution: tuple[int, int] | Literal["n/a"] = "n/a"
    screen_size: tuple[float, float] | Literal["n/a"] = "n/a"
    screen_distance: float | tuple[float, float, float] | Literal["n/a"] = "n/a"
    screen_origin: list[str] = []


class _Sidecar(msgspec.Struct):
    """The keys that are used, of a recording's and of its events' sidecars."""

    Columns: list[str] = []
    PhysioType: str = ""
    RecordedEye: str = ""
    SampleCoordinateSystem: str = "gaze-on-screen"
    StartTime: float = 0.0
    GazeOrigin: str = ""  # written by `engine export`
    StimulusPresentation: _Display = msgspec.field(default_factory=_Display)
    timestamp: _Column = msgspec.field(default_factory=_Column)
    x_coordinate: _Column = msgspec.field(default_factory=_Column)
    pupil_size: _Column = msgspec.field(default_factory=_Column)


def is_physio(path: Path) -> bool:
    return _NAME.fullmatch(path.name) is not None


def eyes_of(path: Path) -> list[Path]:
    """The files of `path`'s run that are read together: left and right if both are there, else one."""
    run = path.name.rpartition("_recording-")[0]
    by_eye: dict[str, Path] = {}
    for other in sorted(path.parent.iterdir()):
        if is_physio(other) and other.name.rpartition("_recording-")[0] == run:
            sidecar = _sidecar(other, "physio")
            if sidecar.PhysioType == "eyetrack":
                by_eye.setdefault(sidecar.RecordedEye.lower(), other)
    if {"left", "right"} <= by_eye.keys():
        return [by_eye["left"], by_eye["right"]]
    return [by_eye["cyclopean"]] if "cyclopean" in by_eye else list(by_eye.values())[:1]


def read_physio(request: Request) -> Recording:
    if _sidecar(request.path, "physio").PhysioType != "eyetrack":
        raise request.error("no sidecar (_physio.json) says that its PhysioType is eyetrack. Keep them together.")
    paths = eyes_of(request.path)
    request = replace(request, path=paths[0])  # the same readings, whichever eye was named
    display = _sidecar(paths[0], "events").StimulusPresentation
    size, distance = display.screen_size, display.screen_distance
    screen = request.geometry(
        size_px=None if display.screen_resolution == "n/a" else display.screen_resolution,
        size_mm=None if size == "n/a" else tuple(round(side * 1e3, 6) for side in size),
        distance_mm=None if distance == "n/a" else round(math.hypot(*np.ravel(distance)) * 1e3, 6),
    )
    eyes = [_EyeFile(replace(request, path=path), screen, display.screen_origin) for path in paths]

    def pieces() -> Iterator[Piece]:
        for rows in (rows[:, None] for rows in eyes[0].rows()) if len(eyes) == 1 else _paired(request, *eyes):
            channels = {name: rows[:, :, column] for column, name in enumerate(eyes[0].measured.values(), 3)}
            yield Piece(Gaze(rows[:, 0, 0], rows[:, :, 1:3], channels), Shown("", reader_id))

    subject = re.match(r"sub-([^_]+)", paths[0].name)
    sidecar = eyes[0].sidecar
    reader_id = subject[1] if subject and not sidecar.GazeOrigin else ""
    sent, faults = _physio_events(paths[0], eyes[0].per_second)
    if not sent and (first := next(eyes[0].rows(), None)) is not None:
        shown = list(_stimuli(request, screen, float(first[0, 0]) - sidecar.StartTime, reader_id))
        sent = sorted((each for each in shown if isinstance(each, Event)), key=lambda event: event.t_s)
        faults += [each for each in shown if isinstance(each, Fault)]
    recording = sample_recording("BIDS eye tracking", request, screen, pieces, eyes[0].text.progress, sent)
    return replace(recording, messages=chain(faults, recording.messages), origin=origin_of(sidecar.GazeOrigin))


class _EyeFile:
    def __init__(self, request: Request, screen: Screen, origin: list[str]) -> None:
        self.text, self.sidecar = Text(request.path), _sidecar(request.path, "physio")
        self.table = Table(self.text, self.sidecar.Columns, "\t", 0)
        if not self.table.has("timestamp", "x_coordinate", "y_coordinate"):
            raise request.error("its sidecar's Columns must list timestamp, x_coordinate and y_coordinate.")
        if self.sidecar.SampleCoordinateSystem != "gaze-on-screen":
            raise request.error("its SampleCoordinateSystem is not gaze-on-screen, so gaze fits no image.")
        self.per_second = PER_SECOND.get(self.sidecar.timestamp.unit) or request.per_second("timestamp")
        unit = self.sidecar.x_coordinate.unit
        if unit != "px" and unit not in _MM:
            raise request.error(f"x_coordinate has the Units {unit[:24]!r}. It needs pixel, mm, cm or m.")
        self.scale = np.divide(screen.size_px, screen.size_mm) * _MM[unit] if unit in _MM else np.ones(2)
        pupil = "pupil_mm" if self.sidecar.pupil_size.unit == "mm" else "pupil_au"
        measured = {"pupil_size": pupil, "pupil_size_au": "pupil_au", "eye_distance": "distance_mm"}
        self.measured = {column: name for column, name in measured.items() if self.table.has(column)}
        corner = {side.lower() for side in origin}
        if len(corner & {"top", "bottom"}) != 1 or len(corner & {"left", "right"}) != 1:
            raise request.error(
                "ScreenOrigin, under StimulusPresentation in _events.json, names no corner, so the direction "
                'of the axes is unknown. Give positions from a corner, such as ["top", "left"].'
            )
        flipped = np.array(["right" in corner, "bottom" in corner])
        self.scale, self.origin_px = np.where(flipped, -self.scale, self.scale), flipped * screen.size_px

    def rows(self) -> Iterator[Floats]:
        """Columns of seconds, pixels from the top left, and what else is `measured`."""
        for chunk in self.table.chunks(["timestamp", "x_coordinate", "y_coordinate", *self.measured]):
            xy_px = chunk.points("x_coordinate", "y_coordinate")[:, 0] * self.scale + self.origin_px
            t_s = chunk.numbers("timestamp", required=True) / self.per_second
            yield np.column_stack([t_s, xy_px, *map(chunk.numbers, self.measured)])


def _paired(request: Request, left: _EyeFile, right: _EyeFile) -> Iterator[Floats]:
    """(n, 2, columns)."""
    error = request.error("its two eyes' files differ in their timestamps. Move one eye's file elsewhere.")
    left.measured = right.measured = {key: name for key, name in left.measured.items() if key in right.measured}
    others, held = right.rows(), np.empty((0, 3 + len(left.measured)))
    for rows in left.rows():
        while len(held) < len(rows) and (more := next(others, None)) is not None:
            held = np.concatenate([held, more])
        match, held = held[: len(rows)], held[len(rows) :]
        if len(match) < len(rows) or (np.abs(match[:, 0] - rows[:, 0]) > 1e-3).any():
            raise error
        yield np.stack([rows, match], axis=1)
    if len(held) or next(others, None) is not None:
        raise error


def _inherited(path: Path, ending: str) -> list[Path]:
    """The files that apply to `path`, most general first: those above it whose entities it shares."""
    entities, found = set(path.name.split("_")[:-1]), []
    for folder in path.absolute().parents[:4]:  # beh, session, subject, root
        names = (other for other in folder.glob(f"*{ending}") if other.name.split("_")[-1] == ending)
        own = [other for other in names if set(other.name.split("_")[:-1]) <= entities]
        found += sorted(own, key=lambda other: -len(other.name))
        if (folder / "dataset_description.json").exists() or any(folder.glob("sub-*/")):
            break
    return found[::-1]


def _sidecar(path: Path, suffix: str) -> _Sidecar:
    keys: dict[str, Any] = {}
    for file in _inherited(path, f"{suffix}.json"):
        if file.stat().st_size > MAX_SIDECAR_BYTES:
            raise Text(file).error("it is over 10 MB, which is too large for a sidecar.")
        try:
            keys |= msgspec.json.decode(file.read_text("utf-8-sig", "replace"), type=dict[str, Any])
            msgspec.convert(keys, _Sidecar)
        except (msgspec.DecodeError, RecursionError) as error:
            raise Text(file).error(f"it is not a valid sidecar ({error}).") from None
    return msgspec.convert(keys, _Sidecar)


def _physio_events(path: Path, per_second: float) -> tuple[list[Event], list[Fault]]:
    """The viewer's events and the source's faults, as `engine export` writes them."""
    file = path.with_name(path.name.replace("_physio.", "_physioevents."))
    table = Table(Text(file), _sidecar(path, "physioevents").Columns, "\t", 0)
    if not file.is_file() or not table.has("onset", "duration", "trial_type", "message"):
        return [], []
    faults = []
    for chunk in table.chunks(["onset", "duration", "trial_type", "message"]):
        chunk = chunk.where(chunk.matches("trial_type", "fault"))
        faults += faults_of(chunk, "onset", "duration", "message", per_second)
    return viewer_events(table, "onset", "message", per_second), faults


def _stimuli(request: Request, screen: Screen, zero_s: float, reader_id: str) -> Iterator[Event | Fault]:
    """A reading for each row of `_events.tsv` that names an image."""
    for file in _inherited(request.path, "events.tsv")[-1:]:
        table = with_roles(request, table_with(file, "onset", "duration"))
        if not (image := table.find("image_id", "stim_file")):
            break
        label, table.file_names = table.find("reader_label"), {"stim_file"}
        for chunk in table.chunks(["onset", "duration", image, label]):
            chunk = chunk.where(~chunk.matches(image, "n/a|"))
            starts_s, lengths_s = chunk.numbers("onset", required=True) + zero_s, chunk.numbers("duration")
            answers = chunk.answers(label)
            chunk.check("duration", (lengths_s > 0) | np.isnan(answers), "but a reading with an answer needs an end.")
            rows = zip(chunk.ids(image).to_pylist(), starts_s, lengths_s, answers, strict=True)
            for name, start_s, length_s, answer in rows:
                yield from images_on(request, screen, start_s, Shown(name, reader_id))
                if length_s > 0:  # a hair early, so that rounding cannot put it after the next image_on
                    yield image_off(start_s + length_s - 1e-6, [int(answer)] if answer >= 0 else [])
