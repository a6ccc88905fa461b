"""Simulated streams laid out as each maker's program sends them, for a 1920x1080 screen.

Each has one sample with the left eye at (480, 270) and the right at (960, 810), and one with no gaze.
"""

from math import nan
from typing import NamedTuple

import pylsl

from engine.screen import Screen

SCREEN = Screen((1920, 1080), (528, 297), 650)
ONE, TWO = [[480, 270]], [[480, 270], [960, 810]]


class Stream(NamedTuple):
    layout: str
    name: str
    format: str
    declared_hz: float
    channels: str  # label:type:eye:unit, ...
    seen: list
    lost: list
    eyes_px: list = TWO
    type: str = "Gaze"

    def info(self, source_id="maker"):
        channels = self.channels.split()
        info = pylsl.StreamInfo(self.name, self.type, len(channels), self.declared_hz, self.format, source_id)
        parent = info.desc().append_child("channels")
        for channel in channels:
            element = parent.append_child("channel")
            for key, value in zip(("label", "type", "eye", "unit"), channel.split(":"), strict=False):
                element.append_child_value(key, value)
        return info


def titta(per_eye, tail):
    eye = (
        "x.position_on_display_area.gaze_point.E_eye:ScreenX:E:normalized "
        "y.position_on_display_area.gaze_point.E_eye:ScreenY:E:normalized "
        + "".join(f"{axis}.position_in_user_coordinates.gaze_point.E_eye " for axis in "xyz")
        + "valid.gaze_point.E_eye available.gaze_point.E_eye diameter.pupil.E_eye:Diameter "
        + "".join(f"other{i}.E_eye " for i in range(per_eye - 8))
    )

    def sample(valid):
        rest = [0, 0, 0, valid] + [1] * (per_eye - 6)
        return [0.25, 0.25, *rest, 0.5, 0.75, *rest, 12.5]

    channels = eye.replace("E", "left") + eye.replace("E", "right") + tail
    return Stream("TittaLSL", "Tobii_gaze", "double64", 600, channels, sample(1), sample(0))


def tobii_script():
    """The SDK's dictionary, flattened as baekgaard/tobiilsl does it."""
    ends = "in_user_coordinate_system"
    keys = {
        **{"gaze_origin_validity": (1, 1), f"gaze_origin_{ends}": ([0, 0, 600], [0, 0, 600])},
        **{"gaze_origin_in_trackbox_coordinate_system": ([0.5] * 3, [0.5] * 3), "gaze_point_validity": (1, 1)},
        **{f"gaze_point_{ends}": ([0] * 3, [0] * 3), "gaze_point_on_display_area": ([0.25, 0.25], [0.5, 0.75])},
        **{"pupil_validity": (1, 1), "pupil_diameter": (3, 3)},
    }
    seen = {"device_time_stamp": 1e9}
    for key, values in keys.items():
        for eye, value in zip(("left", "right"), values, strict=True):
            parts = {f"_{i}": each for i, each in enumerate(value)} if isinstance(value, list) else {"": value}
            seen |= {f"{eye}_{key}{ending}": each for ending, each in parts.items()}
    lost = [0 if label.endswith("point_validity") else value for label, value in seen.items()]
    channels = " ".join(f"{label}:ET::device" for label in seen)
    return Stream("Tobii SDK", "Tobii", "float32", 90, channels, list(seen.values()), lost, type="ET")


def screen_pairs(*sides):
    return "".join(f"Screen_{a}_{s}:Screen{a}:{s}:pixels " for s in sides for a in "XY")


POSITIONS = " ".join(f"EyePosition_{axis}_{side}" for side in ("left", "right") for axis in "XYZ")
FPOG = "FPOGX:::percent FPOGY:::percent FPOGS FPOGD FPOGID FPOGV"

# fmt: off
STREAMS = {
    "plain": Stream("Pixels", "Gaze", "double64", 60, "x_px y_px", [480, 270], [nan, nan], ONE),
    "plain_two": Stream(
        "Pixels, two eyes", "Gaze", "int32", 60, "left_x_px left_y_px right_x_px right_y_px",
        [480, 270, 960, 810], [-32768] * 4),
    "tobii": Stream(
        "Tobii connector", "Tobii", "float32", 600,
        "left_x:::screencoords left_y left_pupil:pupilsize right_x right_y right_pupil:pupilsize",
        [0.25, 0.25, 3, 0.5, 0.75, 3], [nan] * 6),
    "tobii_script": tobii_script(),
    "titta": titta(18, "device_time_stamp"),
    "titta_old": titta(21, "device_time_stamp"),
    "stream_engine": Stream(
        "Tobii Stream Engine", "4C_gaze", "float32", 0, "x:screen::normalized y:screen::normalized",
        [0.25, 0.25], [nan, nan], ONE),
    "gazepoint": Stream(
        "Gazepoint, fixation-filtered", "GazepointEyeTracker", "float32", 60, FPOG,
        [0.25, 0.25, 1, 1, 1, 1], [0.25, 0.25, 1, 1, 1, 0], ONE),
    "gazepoint_full": Stream(
        "Gazepoint", "GazepointEyeTracker", "float32", 150, f"CNT {FPOG} BPOGX:::percent BPOGY BPOGV",
        [1, 0.9, 0.9, 1, 1, 1, 0, 0.25, 0.25, 1], [2, 0.9, 0.9, 1, 1, 1, 1, 0.25, 0.25, 0], ONE),
    "eyelink": Stream(
        "EyeLink", "EyeLink", "double64", 500,
        "leftEyeX leftEyeY rightEyeX rightEyeY leftPupilArea rightPupilArea pixelsPerDegreeX "
        "pixelsPerDegreeY eyelink_timestamp LSL_timestamp",
        [480, 270, 960, 810] + [1] * 6, [0, 0, -32768, -32768] + [1] * 6),
    "smi": Stream(
        "SMI iView", "iViewX", "float32", 250,
        screen_pairs("left", "right") + f"Diameter_left Diameter_right {POSITIONS} PlaneNumber",
        [480, 270, 960, 810] + [1] * 9, [0] * 13),
    "eyelogic": Stream(
        "EyeLogic", "EyeLogic", "double64", 120,
        f"FrameNumber {screen_pairs('raw', 'filtered', 'left', 'right')}"
        f"Diameter_left Diameter_right {POSITIONS}",
        [1, 5, 5, 6, 6, 480, 270, 960, 810] + [1] * 8, [2] + [nan] * 16),
    "convention": Stream(
        "XDF gaze convention", "Lab", "float32", 90,
        "a:ScreenX:right:normalized b:ScreenY:right:normalized c:ScreenX:both:normalized "
        "d:ScreenY:both:normalized e:ScreenX:left:normalized f:ScreenY:left:normalized g:Confidence",
        [0.5, 0.75, 0, 0, 0.25, 0.25, 0.9], [0.5, 0.75, 0, 0, 0.25, 0.25, 0]),
}
# fmt: on
