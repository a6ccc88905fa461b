"""Which channels of a gaze stream hold screen positions, and what else it measures.

Live LSL streams and XDF files share this, so it imports neither pylsl nor numba.
"""

import re
from collections.abc import Sequence
from math import dist, nan
from typing import Annotated, Any, NamedTuple
from xml.etree import ElementTree

import msgspec
import numpy as np
from numpy.typing import NDArray

from engine.arrays import Floats
from engine.errors import UserError
from engine.messages import CHANNELS, Gaze, Sample
from engine.screen import Origin, Screen, Unit, Units

MAX_CHANNELS = 10_000
_FAR_PX = 32_767  # beyond any screen, and just short of EyeLink's code for a blink, -32768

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
    pupil_mm: Key | None = None  # its diameter
    pupil_au: Key | None = None  # its size in any other unit
    distance_mm: Key | None = None  # from the screen


class ChannelMap(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How to read a stream. Users write one for a tracker that is not in `KNOWN`."""

    eyes: Annotated[tuple[Eye, ...], msgspec.Meta(min_length=1, max_length=2)]  # one, or left and right
    unit: Unit
    origin: Origin = "top_left"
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
_SDK = "{}_gaze_point"  # the keys of Tobii's SDK, as scripts send them

# The first match wins.
KNOWN = (
    Known("Pixels, two eyes", ChannelMap(_pair("{}_x_px", "{}_y_px"), "px")),
    Known("Pixels", ChannelMap((Eye("x_px", "y_px"),), "px")),
    Known("Tobii bridge", ChannelMap(_pair("{}_x_normalized", "{}_y_normalized"), "normalized")),
    Known("Tobii connector", ChannelMap(_pair("{}_x", "{}_y"), "normalized"), ("left_pupil", "right_pupil")),
    Known("TittaLSL", ChannelMap(_pair(f"x.{_TITTA}", f"y.{_TITTA}", "valid.gaze_point.{}_eye"), "normalized")),
    Known(
        "Tobii SDK",
        ChannelMap(_pair(f"{_SDK}_on_display_area_0", f"{_SDK}_on_display_area_1", f"{_SDK}_validity"), "normalized"),
    ),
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
_HEAD_WORN = re.compile(r"pupil_capture(_fixations)?|pupil_labs_gaze|.*neon gaze|iviewng-gaze", re.IGNORECASE)
_OF_SCENE = re.compile(r"norm_pos_x|(scene|world)[ _.-]?(frame|cam|video|index).*")  # only a scene camera has these
# Where the makers' streams have the CHANNELS, by label. The first that a stream has counts.
_MEASURED = {
    "pupil_mm": r"((left|right)_)?pupil_mm|(left|right)_pupil(_diameter)?|diameter\.pupil\.\w+"
    r"|diameter_(left|right)|[lr]pmm",
    "pupil_au": r"((left|right)_)?pupil_au|(left|right)pupilarea|[lr]pd",
    "distance_mm": r"((left|right)_)?distance_mm|eye_?position_?z_(left|right)",
}
_SIGHTS = [  # for each eye, the channels with both ends of its line of sight
    [
        [label.format(eye=eye, end=end, axis=axis) for end in ("origin", "point") for axis in axes]
        for eye in ("left", "right")
    ]
    for label, axes in (
        ("{axis}.position_in_user_coordinates.gaze_{end}.{eye}_eye", "xyz"),
        ("{eye}_gaze_{end}_in_user_coordinate_system_{axis}", "012"),
    )
]


def is_gaze_type(type: str) -> bool:
    """Whether a stream's type is `Gaze`, as the convention has it, or one that people's own scripts use instead."""
    return bool(re.fullmatch(r"et|(eye[ _-]?)?gaze|eye[ _-]?track(er|ing)?", type, re.IGNORECASE))


class Layout:
    """A `ChannelMap` whose channels have been found in a stream. It makes messages of that stream's samples."""

    def __init__(self, name: str, map: ChannelMap, channels: list[Channel], screen: Screen, keep: Sequence[str]):
        labels = [channel.label for channel in channels]
        self.name, self.epoch_clock, self._lost = name, map.epoch_clock, map.lost
        self._units = Units(map.unit, map.origin, screen.size_px)
        self._far = _FAR_PX / (max(screen.size_px) if map.unit == "normalized" else 1)
        self._eyes = [
            (_index(e.x, labels), _index(e.y, labels), None if e.valid is None else _index(e.valid, labels))
            for e in map.eyes
        ]
        self._measured = {name: found for name in keep if (found := _measured(name, map, channels))}
        self._scales = {"pupil_mm": 2.0} if name == "EyeLogic" else {}  # its "Diameter" is a radius
        # Tobii's z runs along the tracker's axis, not the screen's. The line of sight is the better distance.
        sights = [each for each in _SIGHTS if "distance_mm" in keep and {*each[0], *each[1]} <= {*labels}]
        self._sight = [[labels.index(label) for label in eye] for eye in sights[0]] if sights else []
        # What the stream says of the channels that hold positions. Without labels, only their number says anything.
        used = [channels[index] for eye in self._eyes for index in eye if index is not None]
        self.described = used if all(channel.label for channel in used) else channels

    def gaze(self, t_s: Floats, samples: NDArray[Any]) -> Gaze:
        """`samples` is (n, channels). Positions are NaN where there is no gaze."""
        samples, eyes = samples.astype(np.float64), np.empty((len(samples), len(self._eyes), 2))
        with np.errstate(over="ignore", invalid="ignore"):
            for eye, (x, y, valid) in enumerate(self._eyes):
                eyes[:, eye, 0], eyes[:, eye, 1] = samples[:, x], samples[:, y]
                eyes[~self._usable(samples.T, x, y, valid), eye] = nan
            channels = {name: samples[:, own] * self._scales.get(name, 1.0) for name, own in self._measured.items()}
            if self._sight:
                ends = samples[:, self._sight]
                channels["distance_mm"] = np.hypot.reduce(ends[..., :3] - ends[..., 3:], axis=-1)
        return Gaze(t_s, eyes, {name: np.ascontiguousarray(own) for name, own in channels.items()}, self._units)

    def sample(self, t_s: float, values: list[float]) -> Sample:
        """The same for one sample."""
        eyes: list[float] = []
        for x, y, valid in self._eyes:
            eyes += (values[x] + 0.0, values[y] + 0.0) if self._usable(values, x, y, valid) else (nan, nan)
        channels = {}
        for name, own in self._measured.items():
            channels[name] = [values[index] * self._scales.get(name, 1.0) for index in own]
        if self._sight:
            ends = [[values[index] for index in eye] for eye in self._sight]
            channels["distance_mm"] = [dist(eye[:3], eye[3:]) for eye in ends]
        return Sample(t_s, eyes, channels, self._units)

    def _usable(self, row: Any, x: int, y: int, valid: int | None) -> Any:
        """Works on one sample's numbers and on whole channels alike."""
        usable = (abs(row[x]) < self._far) & (abs(row[y]) < self._far)
        if self._lost is not None:
            usable &= (row[x] != self._lost) | (row[y] != self._lost)
        if valid is not None:
            usable &= row[valid] > 0
        return usable


def _measured(name: str, map: ChannelMap, channels: list[Channel]) -> list[int]:
    """The indices of one of the CHANNELS: as the map gives them, by their labels, or by the XDF convention."""
    labels = [channel.label for channel in channels]
    if keys := [key for eye in map.eyes if (key := getattr(eye, name)) is not None]:
        return [_index(key, labels) for key in keys]

    def kind(channel: Channel) -> str | None:
        found = next((each for each in CHANNELS if re.fullmatch(_MEASURED[each], channel.label)), None)
        in_mm = channel.unit in ("mm", "millimeters", "millimetres")
        if found is None and channel.type == "diameter" and "openness" not in channel.label:
            return "pupil_mm" if in_mm else "pupil_au"
        if found is None and channel.type == "positionz" and in_mm:
            return "distance_mm"
        return "pupil_au" if found == "pupil_mm" and _UNITS.get(channel.unit) == "px" else found

    found = [index for index, channel in enumerate(channels) if kind(channel) == name]
    return sorted(found, key=lambda index: "right" in labels[index] + channels[index].eye)[:2]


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


def recognise(
    name: str,
    channels: Sequence[Channel],
    screen: Screen,
    explicit: ChannelMap | None = None,
    keep: Sequence[str] = CHANNELS,
) -> Layout:
    """The layout of the stream called `name`. Letter case does not matter, and nothing is guessed."""
    folded = [Channel(*map(str.casefold, channel)) for channel in channels]
    labels = [channel.label for channel in folded]
    if _HEAD_WORN.fullmatch(name) or (any(map(_OF_SCENE.fullmatch, labels)) and not explicit):
        raise UserError(
            f"Stream {name!r} comes from a head-worn tracker. Its positions are in the scene camera's image, "
            "which moves with the head, so they do not say where on the screen the reader looks. "
            "Use a screen-based tracker."
        )
    try:
        title, found = ("Explicit map", explicit) if explicit else _known(folded) or _by_convention(folded)
        return Layout(title, found, folded, screen, keep)
    except _Unclear as reason:
        shown = ", ".join(f"{i} {channel.label[:60]!r}" for i, channel in enumerate(channels[:50]))
        raise UserError(
            f"Stream {name!r} {reason}. Its {len(channels)} channels are: {shown}. If it has positions on "
            "the screen, give their labels or indices and their unit (px, or normalized for 0-1) in the "
            "settings of the graph's source: `channels: {eyes: [{x: LABEL, y: LABEL}], unit: px}`."
        ) from None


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
