"""SMI's text exports: samples and events from iView's tools, and BeGaze's raw data and event statistics."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from engine.files.fixations import Rows, durations, fixation_recording, from_screen
from engine.files.recording import Recording, Request
from engine.files.sample_table import Cues, SampleColumns, table_pieces
from engine.files.samples import find_measured, sample_recording
from engine.files.shown import IMAGE_ENDING, file_name, unnamed
from engine.files.table import Chunk, Table, runs

_STIMULUS = re.compile(rf"(?:# Message:)?\s*(.*(?:{IMAGE_ENDING}|\.(?:avi|mp4|wmv|pdf|rtf)))\s*", re.IGNORECASE)
_NO_IMAGE = "NoImage|-"
_EARLY_US = 100_000  # a stimulus may be announced this long before the trial's number changes
_HEAD_WORN = "it comes from a head-worn tracker. Its positions are the scene camera's, not a screen's."


def is_idf(table: Table) -> bool:
    return table.has("time", "type") and bool(table.find("[lrb]_por_x_px"))


def read_idf(request: Request, table: Table) -> Recording:
    """Microseconds and screen pixels. A message is a row of four cells, whose last is its text."""
    table.short_rows = True
    screen = request.geometry(
        size_px=_stated(table, "Calibration Area", 2),
        size_mm=_stated(table, "Stimulus Dimension [mm]", 2),
        distance_mm=(_stated(table, "Head Distance [mm]", 1) or [None])[0],
    )
    eyes = [eye for eye in "LR" if table.has(f"{eye.lower()}_por_x_px")] or ["B"]
    image, trial = table.find("image_id", "stimulus"), table.find("trial")
    cues = None if image else _cues(request, table, trial)
    columns = SampleColumns(
        "time",
        1e6,
        [table.need(f"{eye} POR {axis} [px]") for eye in eyes for axis in "XY"],
        measured=find_measured(
            table,
            "lr",
            pupil_mm="{eye}_(mapped|pupil)_diameter_mm",
            pupil_au="{eye}_(dia(_x)?_px|area.*)",
            distance_mm="{eye}_epos_z",
        ),
        image=image,
        no_image=_NO_IMAGE,
        cues=cues,
        reader=table.find("reader_id"),
        reader_id=table.stated("Subject"),
        trial=trial,
        others=["type"],
        samples=lambda chunk: chunk.where(chunk.matches("type", "smp")),
    )
    pieces = partial(table_pieces, request, table, columns)
    return sample_recording("SMI samples", request, screen, pieces, table.text.progress)


def _stated(table: Table, name: str, count: int) -> tuple[float, ...] | None:
    """The header has zeros, or nothing, where the operator gave no size."""
    values = tuple(float(value.replace(",", ".")) for value in re.findall(r"\d+(?:[.,]\d+)?", table.stated(name)))
    return values if len(values) == count and min(values) >= 100 else None


def _cues(request: Request, table: Table, trial: str | None) -> Cues:
    """A message that is a stimulus's file name shows it until the next, or until the trial's number changes."""
    text = table.keys[min(table.keys.index("type") + 1 + bool(trial), len(table.keys) - 1)]
    trials: list[tuple[int, float, str]] = []  # the line and time at which each starts, and its number
    messages: list[tuple[int, float, str]] = []
    for chunk in table.chunks(["time", "type", trial, text]):
        samples, sent = chunk.where(chunk.matches("type", "smp")), chunk.where(chunk.matches("type", "msg"))
        numbers, t_us = samples.ids(trial), samples.numbers("time", required=True)
        for row in (run.start for run in runs(len(samples), numbers)):
            if not trials or trials[-1][2] != numbers[row].as_py():
                trials.append((samples.lines[row], t_us[row], numbers[row].as_py()))
        sent = sent.where(sent.matches(text, _STIMULUS.pattern))
        for line, sent_us, message in zip(sent.lines, sent.numbers("time"), sent.ids(text).to_pylist(), strict=True):
            messages += [(line, sent_us, file_name(found[1]))] if (found := _STIMULUS.fullmatch(message)) else []
    if len(trials) < 2:
        return [(line, name) for line, _, name in messages]
    starts_us = [-np.inf, *(t_us - _EARLY_US for _, t_us, _ in trials[1:]), np.inf]
    cues: Cues = []
    for (first, _, number), (start_us, end_us) in zip(trials, pairwise(starts_us), strict=True):
        own = [(max(line, first), name) for line, t_us, name in messages if start_us <= t_us < end_us]
        cues += [(first, "" if own else unnamed(request, number)), *own]
    return cues


def is_raw_data(table: Table) -> bool:
    return bool(table.find("point_of_regard_(left|right|binocular)_x_px"))


def read_raw_data(request: Request, table: Table) -> Recording:
    """BeGaze puts separators and annotations among the samples, and writes `-` where it has no value."""
    if table.find("video_time.*") and table.has("point_of_regard_binocular_x_px"):
        raise request.error(_HEAD_WORN)
    eyes = [eye for eye in ("Left", "Right") if table.has(f"point_of_regard_{eye.lower()}_x_px")] or ["Binocular"]
    group, category = table.find("category_group"), table.find("category(_left|_right|_binocular)?")

    def samples(chunk: Chunk) -> Chunk:
        if group:
            return chunk.where(chunk.matches(group, "eye"))
        return chunk.where(~chunk.matches(category, "separator|user event|(left|right) click")) if category else chunk

    columns = SampleColumns(
        table.need("RecordingTime [ms]", "recording_time_ms"),
        1e3,
        [table.need(f"Point of Regard {eye} {axis} [px]") for eye in eyes for axis in "XY"],
        measured=find_measured(
            table, ("left", "right"), pupil_mm="pupil_diameter_{eye}_mm", distance_mm="eye_position_{eye}_z_mm"
        ),
        image=table.find("image_id", "stimulus"),
        no_image=_NO_IMAGE,
        reader=table.find("reader_id", "participant"),
        trial=table.find("trial"),
        others=[group, category],
        samples=samples,
    )
    pieces = partial(table_pieces, request, table, columns)
    return sample_recording("SMI BeGaze raw data", request, request.geometry(), pieces, table.text.progress)


def is_events(table: Table) -> bool:
    return table.has("fixation_position_x_px", "event_duration_ms")


def read_events(request: Request, table: Table) -> Recording:
    """A row for each fixation, saccade and blink of each eye. One eye is read, or all dwell would count twice."""
    x, y = "fixation_position_x_px", table.need("Fixation Position Y [px]")
    start, eye = table.find("event_start_trial_time_ms", "event_start_raw_time_ms"), table.find("eye_l_r")
    image, reader = table.find("image_id", "stimulus"), table.find("reader_id", "participant")
    trial, eyes = table.find("trial"), dict[str, str]()

    def parts() -> Iterator[Rows]:
        for chunk in table.chunks([x, y, "event_duration_ms", start, eye, image, reader, trial]):
            chunk = chunk.where(~np.isnan(chunk.numbers(x)))
            chunk = chunk.where(~chunk.matches(image, _NO_IMAGE)) if image else chunk
            sides = zip(chunk.ids(reader).to_pylist(), chunk.ids(eye).to_pylist(), strict=True)
            first = np.array([eyes.setdefault(who, side) == side for who, side in sides], bool)
            if not first.all():
                request.note("It has both eyes' fixations. Those of each participant's first eye are read.")
            chunk = chunk.where(first)
            ids, xy = map(chunk.ids, (image, reader, trial)), chunk.points(x, y)[:, 0]
            yield Rows.of(
                *ids, xy=xy, duration_s=durations(chunk, "event_duration_ms") / 1e3, start_s=chunk.optional(start) / 1e3
            )

    return fixation_recording("SMI BeGaze events", request, parts(), partial(from_screen, request))


def is_event_file(table: Table) -> bool:
    return table.keys[:8] == ["event_type", "trial", "number", "start", "end", "duration", "location_x", "location_y"]


def read_event_file(request: Request, table: Table) -> Recording:
    """From the Event Detector: microseconds, and rows of several kinds. A user event's text stands under `End`."""
    table = Table(table.text, table.names[:8] + [""] * 32, table.separator, table.header_line)
    table.short_rows, reader_id = True, table.stated("Subject")
    cues = defaultdict[str, list[tuple[float, str]]](list)  # by trial
    eyes = Counter[str]()
    for chunk in table.chunks(["event_type", "trial", "start", "end"]):
        eyes.update(chunk.where(chunk.matches("event_type", "fixation.*")).ids("event_type").to_pylist())
        chunk = chunk.where(chunk.matches("event_type", "userevent"))
        trials, texts = chunk.ids("trial").to_pylist(), chunk.ids("end").to_pylist()
        for trial, t_us, text in zip(trials, chunk.numbers("start"), texts, strict=True):
            cues[trial] += [(t_us, file_name(found[1]))] if (found := _STIMULUS.fullmatch(text)) else []

    def shown(trial: str, t_us: float) -> tuple[str, str] | None:
        """The image and the trial. None ahead of the trial's first stimulus."""
        earlier = [name for start_us, name in cues[trial] if start_us <= t_us]
        return (earlier[-1], f"{trial}\n{len(earlier)}") if earlier else None if cues[trial] else ("", trial)

    def parts() -> Iterator[Rows]:
        eye = max(eyes, key=eyes.__getitem__, default="fixation")  # one, or all dwell would count twice
        for chunk in table.chunks(table.keys[:8]):
            chunk = chunk.where(chunk.matches("event_type", re.escape(eye)))
            middles_us = chunk.numbers("start", required=True) + durations(chunk, "duration") / 2
            found = list(map(shown, chunk.ids("trial").to_pylist(), middles_us))
            chunk = chunk.where(np.array(list(map(bool, found)), bool))
            images, trials = (pa.array([each[i] for each in found if each], pa.string()) for i in (0, 1))
            yield Rows.of(
                *(images, chunk.ids(None, reader_id), trials),
                xy=chunk.points("location_x", "location_y")[:, 0],
                duration_s=chunk.numbers("duration") / 1e6,
                start_s=chunk.numbers("start") / 1e6,
            )

    return fixation_recording("SMI events", request, parts(), partial(from_screen, request))
