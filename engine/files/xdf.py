"""XDF, which LabRecorder saves from LSL: one gaze stream, and the viewer's events if it ran."""

import dataclasses
import itertools
import logging
import re
import tempfile
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from typing import IO, Any

import numpy as np
import pyxdf

from engine.arrays import Floats
from engine.errors import UserError
from engine.files.layouts import MAX_CHANNELS, Channel, ChannelMap, Eye, Layout, is_gaze_type, recognise
from engine.files.recording import Recording, Request
from engine.files.samples import CHUNK_SAMPLES, Piece, sample_recording
from engine.files.shown import Shown
from engine.files.stamps import BURSTS, bursts, lasting_step
from engine.messages import CHANNELS, Event, Fault
from engine.screen import Screen, Unit

MAX_SAMPLES = 100_000_000  # a day at 1200 Hz; pyxdf holds all times in memory to align the clocks
EVENT_STREAM = "ReadingEvents"
_HOW_TO_MAP = (
    "name their channels by label, or by index from 0: --column x_px=NAME --column y_px=NAME, or x_normalized and "
    "y_normalized for 0-1."
)
_TRACKER = re.compile("gaze|eye|tobii", re.IGNORECASE)


class _Gaze:
    """Takes samples from pyxdf as it reads them, and keeps them in a nameless file instead of memory."""

    def __init__(self, header: dict[str, Any], screen: Screen, channels: ChannelMap | None) -> None:
        self.layout = _layout(header["info"], screen, channels)
        self.count = self.size = 0
        self.file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def write(self, values: Floats) -> None:
        self.count, self._shape, self._dtype = self.count + len(values), values.shape[1:], values.dtype
        self.size += self.file.write(values.tobytes())

    def pieces(self, t_s: Floats) -> Iterator[Piece]:
        self.file.seek(0)
        for start in range(0, len(t_s), CHUNK_SAMPLES):
            times_s = t_s[start : start + CHUNK_SAMPLES]
            values = np.frombuffer(self.file.read(len(times_s) * self.size // self.count), self._dtype)
            yield Piece(self.layout.gaze(times_s, values.reshape(-1, *self._shape)), Shown())


def read_xdf(request: Request) -> Recording:
    channels = _channel_map(request)
    with _guarded(request):
        found = pyxdf.resolve_streams(request.path)
    listing = ", ".join(f"{s['name']!r} (type {s['type']}, {s['channel_count']} channels)" for s in found[:50])
    viewers = [s["stream_id"] for s in found if s["name"] == EVENT_STREAM and s["channel_format"] == "string"]
    numeric = [s for s in found if s["channel_format"] != "string"]
    likely = [s for s in numeric if is_gaze_type(str(s["type"])) or _TRACKER.search(f"{s['type']} {s['name']}")]
    trackers = [s["stream_id"] for s in likely or (numeric if channels else ())]
    if not trackers:
        advice = f" If one of them has positions on the screen, {_HOW_TO_MAP}" if numeric else ""
        raise request.error(f"it has no gaze stream. Its streams are: {listing or 'none'}.{advice}")
    screen = request.geometry()
    gazes: dict[int, _Gaze] = {}
    refusals: dict[int, str] = {}

    def take(values: Any, t_s: Floats, header: dict[str, Any], stream: int) -> tuple[Any, Floats, Any]:
        if stream not in trackers:
            return values, t_s, header
        if stream not in gazes and stream not in refusals and len(t_s):
            try:
                gazes[stream] = _Gaze(header, screen, channels)
            except UserError as error:  # pyxdf would take it for damage
                refusals[stream] = re.sub(r"(?<= If it has positions on the screen, ).*", _HOW_TO_MAP, str(error))
        if stream not in gazes or gazes[stream].count > MAX_SAMPLES:
            return np.empty((0, 0)), t_s[:0], header
        gazes[stream].write(values)
        return np.empty((len(t_s), 0)), t_s, header

    with _guarded(request):
        # Dejittering trusts the declared rate, which is often false, and smears holes.
        loaded, _ = pyxdf.load_xdf(request.path, trackers + viewers, on_chunk=take, dejitter_timestamps=False)
    streams = {stream["info"]["stream_id"]: stream for stream in loaded}
    if not gazes:
        raise request.error(" ".join(refusals.values()) or f"its gaze stream is empty. It has: {listing}.")
    if any(gaze.count > MAX_SAMPLES for gaze in gazes.values()):
        raise request.error(f"it has over {MAX_SAMPLES:,} gaze samples. Record shorter sessions.")
    if not all((np.abs(s["time_stamps"]) < 1e12).all() for s in streams.values()):
        raise request.error("some of its timestamps are damaged. Copy the file again.")
    # A tracker that was restarted leaves several streams of one name, one after the other.
    runs = sorted(((streams[stream], gaze) for stream, gaze in gazes.items()), key=lambda run: run[0]["time_stamps"][0])
    for (one, _), (other, _) in itertools.pairwise(runs):
        if one["info"]["name"] != other["info"]["name"] or one["time_stamps"][-1] >= other["time_stamps"][0]:
            raise request.error(f"it has {len(gazes)} gaze streams, and needs one. It has: {listing}.")
    for stream in refusals:
        if any(s["stream_id"] == stream and [s["name"]] == runs[0][0]["info"]["name"] for s in found):
            request.note(f"A part of the gaze is left out. {refusals[stream]}")
    if not viewers and any(s["channel_format"] == "string" for s in found):
        request.note(f"Only a marker stream called {EVENT_STREAM} can name images.")
    t_s = np.concatenate([stream["time_stamps"] for stream, _ in runs])
    sent = _events(request, t_s, [run[0] for run in runs], [streams[viewer] for viewer in viewers if viewer in streams])

    def pieces() -> Iterator[Piece]:
        return (piece for stream, gaze in runs for piece in gaze.pieces(stream["time_stamps"]))

    def progress() -> float:
        return sum(gaze.file.tell() for gaze in gazes.values()) / sum(gaze.size for gaze in gazes.values())

    recording = sample_recording(f"XDF, {runs[0][1].layout.name}", request, screen, pieces, progress, sent)
    return dataclasses.replace(recording, messages=itertools.chain(_faults(request, t_s, sent), recording.messages))


def _channel_map(request: Request) -> ChannelMap | None:
    """What `--column` says, where it gives positions."""
    keys = {role: int(name) if name.isdecimal() else name for role, name in request.columns.items()}
    units: tuple[Unit, ...] = "px", "normalized"
    for unit, sides in itertools.product(units, (("left_", "right_"), ("",), ("left_",), ("right_",))):
        if all(f"{side}{axis}_{unit}" in keys for side in sides for axis in "xy"):
            eyes = tuple(
                Eye(
                    keys[f"{side}x_{unit}"],
                    keys[f"{side}y_{unit}"],
                    **{role: keys.get(side + role, keys.get(role)) for role in ("valid", *CHANNELS)},
                )
                for side in sides
            )
            return ChannelMap(eyes, unit, request.origin)
    if keys.keys() - {"image_id", "reader_id", "reader_label"}:  # which may be meant for other files
        raise request.error(f"--column does not give both x and y of its gaze. For XDF, {_HOW_TO_MAP}")
    return None


def _faults(request: Request, t_s: Floats, sent: list[Event]) -> list[Fault]:
    if bunched := bursts(t_s):
        request.note(BURSTS)
    if stepped := lasting_step(t_s) if sent else []:
        request.note(
            "The gaze stream's clock steps back, and the file does not say whether the viewer's did too. "
            "The readings from there on are flagged."
        )
    return bunched + stepped


def _events(
    request: Request, t_s: Floats, trackers: list[dict[str, Any]], viewers: list[dict[str, Any]]
) -> list[Event]:
    """pyxdf has moved each stream to the recorder's clock, if the file has the offsets to do so."""
    sent = [
        Event(t_s, sample[0])
        for viewer in viewers
        for t_s, sample in zip(viewer["time_stamps"].tolist(), viewer["time_series"], strict=False)
        if sample
    ]
    if not sent:
        return []
    sent.sort(key=lambda event: event.t_s)
    hosts = {str(stream["info"]["hostname"]) for stream in trackers + viewers}
    if len(hosts) > 1 and not all(stream["clock_times"] for stream in trackers + viewers):
        raise request.error(
            "gaze and events come from different computers, and it lacks the clock offsets that align them. "
            "Record with LabRecorder, and for longer than ten seconds."
        )
    apart_s = max(t_s.min() - sent[-1].t_s, sent[0].t_s - t_s.max()) if len(t_s) else 0
    if apart_s > 60:
        raise request.error(
            f"gaze and events lie {apart_s:,.0f} s apart, so they are on different clocks. A sender that "
            "stamps with Unix time does this; have it use LSL's local_clock()."
        )
    return sent


def _layout(info: dict[str, Any], screen: Screen, explicit: ChannelMap | None) -> Layout:
    def child(node: Any, name: str) -> Any:
        return (node.get(name) or [None])[0] if isinstance(node, dict) else None

    described = child(child(info, "desc"), "channels")
    nodes = described.get("channel", []) if isinstance(described, dict) else []
    channels = [Channel(*(str(child(node, key) or "").strip() for key in Channel._fields)) for node in nodes]
    count = int(child(info, "channel_count"))
    unlabelled = [Channel()] * (min(count, MAX_CHANNELS) - len(channels))
    return recognise(str(child(info, "name")), channels[:count] + unlabelled, screen, explicit)


@contextmanager
def _guarded(request: Request) -> Iterator[None]:
    """pyxdf logs the damage that it can skip, and raises almost any exception for the rest."""
    logger, log = logging.getLogger("pyxdf"), BufferingHandler(1_000_000)
    logger.addHandler(log)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        raise request.error(f"it is damaged and cannot be read as XDF ({type(error).__name__}).") from None
    finally:
        logger.removeHandler(log)
    if any(record.levelno >= logging.ERROR for record in log.buffer):
        request.note("Parts of it are damaged or cut off, and were skipped.")
