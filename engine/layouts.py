"""Which channels of a gaze stream hold screen positions, and how they become pixels.

Live LSL streams and XDF files share this, so it imports neither pylsl nor numba.
"""

import re
from collections.abc import Sequence
from math import nan
from typing import Annotated, Any, Literal, NamedTuple
from xml.etree import ElementTree

import msgspec
import numpy as np
from numpy.typing import NDArray

from engine.arrays import Floats
from engine.errors import UserError
from engine.screen import Screen

MAX_CHANNELS = 10_000
_FAR_PX = 32_767  # beyond any screen, and just short of EyeLink's code for a blink, -32768

Unit = Literal["px", "normalized"]
Key = str | Annotated[int, msgspec.Meta(ge=0)]  # a channel's label, or its index from 0


class Channel(NamedTuple):
    """What a stream says about one channel; empty where it says nothing."""

    label: str = ""
    type: str = ""
    eye: str = ""
    unit: str = ""


class Eye(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    x: Key
    y: Key
    valid: Key | None = None  # above 0 where the position can be used


class ChannelMap(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How to read a stream. Users write one for a tracker that is not in `KNOWN`."""

    eyes: Annotated[tuple[Eye, ...], msgspec.Meta(min_length=1, max_length=2)]  # one, or left and right
    unit: Unit  # normalized is 0-1 of the screen
    origin: Literal["top_left", "bottom_left", "centre_y_down", "centre_y_up"] = "top_left"
    lost: float | None = None  # what x and y both read where there is no gaze
    epoch_clock: bool = False  # stamped with Unix time instead of LSL's clock


class Known(NamedTuple):
    name: str
    map: ChannelMap
    also: tuple[str, ...] = ()  # labels that tell it from other streams with the same position labels
    type: str = ""  # the type that its position channels must have, for the same purpose


def _pair(x: str, y: str, valid: str | None = None) -> tuple[Eye, ...]:
    return tuple(Eye(x.format(e), y.format(e), valid and valid.format(e)) for e in ("left", "right"))


_TITTA = "position_on_display_area.gaze_point.{}_eye"

# The first match wins.
KNOWN = (
    Known("Pixels, two eyes", ChannelMap(_pair("{}_x_px", "{}_y_px"), "px")),
    Known("Pixels", ChannelMap((Eye("x_px", "y_px"),), "px")),
    Known("Tobii bridge", ChannelMap(_pair("{}_x_normalized", "{}_y_normalized"), "normalized")),
    Known("Tobii connector", ChannelMap(_pair("{}_x", "{}_y"), "normalized"), ("left_pupil", "right_pupil")),
    Known("TittaLSL", ChannelMap(_pair(f"x.{_TITTA}", f"y.{_TITTA}", "valid.gaze_point.{}_eye"), "normalized")),
    Known("Tobii Stream Engine", ChannelMap((Eye("x", "y"),), "normalized"), type="screen"),
    # Gazepoint's unit says `percent`, but its values are 0-1. FPOG has passed its own fixation filter.
    Known("Gazepoint", ChannelMap((Eye("BPOGX", "BPOGY", "BPOGV"),), "normalized")),
    Known("Gazepoint, fixation-filtered", ChannelMap((Eye("FPOGX", "FPOGY", "FPOGV"),), "normalized")),
    Known("EyeLink", ChannelMap(_pair("{}EyeX", "{}EyeY"), "px", lost=0)),
    Known("EyeLogic", ChannelMap(_pair("Screen_X_{}", "Screen_Y_{}"), "px", epoch_clock=True), ("FrameNumber",)),
    Known("SMI iView", ChannelMap(_pair("Screen_X_{}", "Screen_Y_{}"), "px", lost=0)),
)

_UNITS: dict[str, Unit] = {
    "pixels": "px",
    "pixel": "px",
    "px": "px",
    "normalized": "normalized",
    "normalised": "normalized",
    "screencoords": "normalized",
}
_HEAD_WORN = re.compile(r"pupil_capture(_fixations)?|pupil_labs_gaze|.*neon gaze", re.IGNORECASE)
_ORIGINS = {  # where the origin lies, in 0-1 of the screen, and which way y runs
    "top_left": (0.0, 0.0, 1.0),
    "bottom_left": (0.0, 1.0, -1.0),
    "centre_y_down": (0.5, 0.5, 1.0),
    "centre_y_up": (0.5, 0.5, -1.0),
}


class Layout:
    """A `ChannelMap` whose channels have been found in a stream."""

    def __init__(self, name: str, map: ChannelMap, eyes: list[tuple[int, int, int | None]]) -> None:
        self.name = name
        self.epoch_clock = map.epoch_clock
        self._eyes = eyes
        self._lost = map.lost
        self._normalized = map.unit == "normalized"
        self._origin = _ORIGINS[map.origin]

    def eyes_px(self, samples: NDArray[Any], screen: Screen) -> Floats:
        """(n, channels) to (n, eyes, 2): screen pixels from the top left, and NaN where there is no gaze."""
        out = np.empty((len(samples), len(self._eyes), 2))
        with np.errstate(over="ignore", invalid="ignore"):
            for eye, keys in enumerate(self._eyes):
                columns = {key: samples[:, key].astype(np.float64) for key in keys if key is not None}
                out[:, eye, 0], out[:, eye, 1], usable = self._convert(columns, screen, *keys)
                out[~usable, eye] = nan
        return out

    def sample_px(self, sample: list[float], screen: Screen) -> list[float]:
        """The same for one sample, as x and y of each eye in turn."""
        out: list[float] = []
        for x, y, valid in self._eyes:
            x_px, y_px, usable = self._convert(sample, screen, x, y, valid)
            out += (x_px, y_px) if usable else (nan, nan)
        return out

    def _convert(self, row: Any, screen: Screen, x: int, y: int, valid: int | None) -> tuple[Any, Any, Any]:
        """Works on one sample's numbers and on whole channels alike."""
        width, height = screen.size_px
        left, top, down = self._origin
        x_scale, y_scale = (width, height * down) if self._normalized else (1.0, down)
        x_px, y_px = row[x] * x_scale + left * width, row[y] * y_scale + top * height
        usable = (abs(x_px) < _FAR_PX) & (abs(y_px) < _FAR_PX)
        if self._lost is not None:
            usable &= (row[x] != self._lost) | (row[y] != self._lost)
        if valid is not None:
            usable &= row[valid] > 0
        return x_px, y_px, usable


def channels_of(xml: str) -> list[Channel]:
    """One entry for each channel of the stream that this `<info>` header describes, labelled or not."""
    try:
        info = ElementTree.fromstring(xml)
        found = info.findall("desc/channels/channel")
        count = int(info.findtext("channel_count") or len(found))
    except (ElementTree.ParseError, ValueError) as error:
        raise UserError(f"A stream's header is damaged ({error}). Restart or update its sender.") from None
    if not 0 <= count <= MAX_CHANNELS:
        raise UserError(f"A stream declares {count} channels, and the limit is {MAX_CHANNELS}.")
    channels = [Channel(*(c.findtext(key, "").strip() for key in Channel._fields)) for c in found[:count]]
    return channels + [Channel()] * (count - len(channels))


def recognise(name: str, channels: Sequence[Channel], explicit: ChannelMap | None = None) -> Layout:
    """The layout of the stream called `name`. Letter case does not matter, and nothing is guessed."""
    folded = [Channel(*map(str.casefold, channel)) for channel in channels]
    labels = [channel.label for channel in folded]
    if _HEAD_WORN.fullmatch(name) or ("norm_pos_x" in labels and not explicit):
        raise UserError(
            f"Stream {name!r} comes from a head-worn tracker. Its positions are in the scene camera's image, "
            "which moves with the head, so they do not say where on the screen the reader looks. "
            "Use a screen-based tracker."
        )
    try:
        title, found = ("Explicit map", explicit) if explicit else _known(folded) or _by_convention(folded)
        eyes = [
            (_index(e.x, labels), _index(e.y, labels), None if e.valid is None else _index(e.valid, labels))
            for e in found.eyes
        ]
    except _Unclear as reason:
        shown = ", ".join(f"{i} {channel.label[:60]!r}" for i, channel in enumerate(channels[:50]))
        raise UserError(
            f"Stream {name!r} {reason}. Its {len(channels)} channels are: {shown}. If it has positions on "
            "the screen, give their labels or indices and their unit (px, or normalized for 0-1) in the "
            "settings of the graph's source: `channels: {eyes: [{x: LABEL, y: LABEL}], unit: px}`."
        ) from None
    return Layout(title, found, eyes)


class _Unclear(Exception):
    """Why a stream cannot be read, worded to follow its name."""


def _index(key: Key, labels: list[str]) -> int:
    wanted = key.casefold() if isinstance(key, str) else None
    matches = [i for i, label in enumerate(labels) if i == key or label == wanted]
    if len(matches) != 1:
        raise _Unclear(f"has {len(matches) or 'no'} channels {key!r}")
    return matches[0]


def _known(channels: list[Channel]) -> tuple[str, ChannelMap] | None:
    by_label = {channel.label: channel for channel in channels}
    for known in KNOWN:
        keys = [key for eye in known.map.eyes for key in (eye.x, eye.y, eye.valid) if key]
        if not all(str(key).casefold() in by_label for key in (*keys, *known.also)):
            continue
        first = by_label[str(keys[0]).casefold()]
        if known.type and first.type != known.type:
            continue
        # The same labels with another unit are someone else's stream.
        if _UNITS.get(first.unit, known.map.unit) == known.map.unit:
            return known.name, known.map
    return None


def _by_convention(channels: list[Channel]) -> tuple[str, ChannelMap]:
    """The XDF gaze convention, where each channel's type, eye and unit say what it is."""

    def typed(kind: str, eye: str) -> list[int]:
        return [i for i, c in enumerate(channels) if c.type == kind and (c.eye or "both") == eye]

    sides = [eye for eye in ("left", "right", "both") if typed("screenx", eye)]
    if not sides:
        if channels and all(re.search("diameter|pupil|confidence", c.label + c.type) for c in channels):
            raise _Unclear("holds pupil sizes only, and no gaze position")
        if {"x", "y"} <= {channel.label for channel in channels}:
            raise _Unclear("does not say that x and y lie on the screen; head-worn trackers send the same")
        raise _Unclear("has no layout that the engine knows")
    eyes, units = [], set()
    for side in ("left", "right") if sides[:2] == ["left", "right"] else sides[-1:]:
        x, y, confidence = typed("screenx", side), typed("screeny", side), typed("confidence", side)
        if len(x) != 1 or len(y) != 1:
            raise _Unclear(f"has {len(x)} ScreenX and {len(y)} ScreenY channels for eye {side!r}")
        confidence = confidence or typed("confidence", "both")
        eyes.append(Eye(x[0], y[0], confidence[0] if len(confidence) == 1 else None))
        units |= {_UNITS.get(channels[i].unit) for i in x + y}
    unit = units.pop()
    if unit is None or units:
        raise _Unclear("does not say whether its positions are pixels or 0-1 of the screen")
    return "XDF gaze convention", ChannelMap(tuple(eyes), unit)
