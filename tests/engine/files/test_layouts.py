from math import nan

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from engine.errors import UserError
from engine.files.layouts import KNOWN, Channel, ChannelMap, Eye, channels_of, recognise
from engine.messages import join_gaze
from tests.nodes.sources.makers import SCREEN, STREAMS

CAPTURE = "confidence norm_pos_x:ScreenX:both:normalized norm_pos_y:ScreenY:both:normalized"

each_stream = pytest.mark.parametrize("stream", STREAMS.values(), ids=STREAMS)


def channels(text):
    return [Channel(*channel.split(":")) for channel in text.split()]


def in_px(layout, samples):
    return layout.gaze(np.zeros(len(samples)), samples).eyes_px


@each_stream
@pytest.mark.parametrize("case", [str, str.upper])
def test_each_makers_stream_gives_pixels(stream, case):
    found = [Channel(*map(case, channel)) for channel in channels_of(stream.info().as_xml())]
    layout = recognise(stream.name, found, SCREEN)
    eyes_px = in_px(layout, np.array([stream.seen, stream.lost]))
    assert (layout.name, layout.epoch_clock) == (stream.layout, stream.name == "EyeLogic")
    assert_array_equal(eyes_px[0], stream.eyes_px)
    assert np.isnan(eyes_px[1]).all()


def test_every_known_layout_has_a_stream_here():
    assert {known.name for known in KNOWN} - {s.layout for s in STREAMS.values()} == {"Tobii bridge"}


@given(st.sampled_from(list(STREAMS.values())), st.sampled_from(["f4", "f8", "i2", "i8"]), st.data())
def test_any_samples_give_the_same_pixels_singly_as_together(stream, dtype, data):
    layout = recognise(stream.name, channels(stream.channels), SCREEN)
    samples = data.draw(arrays(dtype, (data.draw(st.sampled_from([0, 3, 20, 40])), len(stream.seen))))
    before = samples.copy()
    together = in_px(layout, samples)
    assert together.shape == (len(samples), len(stream.eyes_px), 2)
    assert together.dtype == np.float64 and together.flags.c_contiguous and not np.isinf(together).any()
    assert_array_equal(np.isnan(together[..., 0]), np.isnan(together[..., 1]))
    for i in range(len(samples)):
        [alone] = join_gaze([layout.sample(0.0, samples[i].tolist())])
        assert_array_equal(alone.eyes_px[0], together[i])
        for name, values in layout.gaze(np.zeros(len(samples)), samples).channels.items():
            np.testing.assert_allclose(alone.channels[name][0], values[i])
    assert_array_equal(samples, before)


def test_one_lost_eye_leaves_the_other_and_an_edge_is_not_lost():
    layout = recognise("EyeLink", channels(STREAMS["eyelink"].channels), SCREEN)
    assert_array_equal(in_px(layout, np.array([[0, 0, 0, 5] + [0] * 6])), [[[nan, nan], [0, 5]]])


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("pupil_capture", CAPTURE, "head-worn"),
        ("renamed", CAPTURE, "head-worn"),
        ("pupil_labs_Gaze", "x::both:pixels y::both:pixels", "comes from a head-worn"),
        ("Neon Companion_Neon Gaze", "x:ScreenX::pixels y:ScreenY::pixels", "comes from a head-worn"),
        ("room3_Gaze", "x::both:pixels y::both:pixels", "does not say that x and y lie on the screen"),
        ("pupil_capture_pupillometry_only", "confidence diameter0_2d diameter1_2d", "pupil sizes only"),
        ("Lab", "a:ScreenX b:ScreenY", "pixels or 0-1"),
        ("Lab", "a:ScreenX::degrees b:ScreenY::degrees", "pixels or 0-1"),
        ("Lab", "a:ScreenX::pixels b:ScreenY::normalized", "pixels or 0-1"),
        ("Lab", "a:ScreenX::px b:ScreenX::px c:ScreenY::px", "2 ScreenX and 1 ScreenY"),
        ("Lab", "x_px y_px x_px", "2 channels 'x_px'"),
        ("Lab", "left_x left_y right_x right_y", "no layout"),
        ("Lab", "left_x:::pixels left_y left_pupil right_x right_y right_pupil", "no layout"),
        ("Lab", "", "no layout"),
    ],
)  # fmt: skip
def test_refusals_give_their_reason(name, text, reason):
    with pytest.raises(UserError, match=reason):
        recognise(name, channels(text), SCREEN)


def test_an_unknown_stream_is_shown_with_the_map_to_write():
    with pytest.raises(UserError, match=r"0 'GazeH', 1 'GazeV'.*channels: \{eyes: \[\{x: LABEL"):
        recognise("Lab", channels("GazeH GazeV"), SCREEN)


@pytest.mark.parametrize(
    ("settings", "sample"),
    [
        ({"unit": "px"}, [480, 270]),
        ({"unit": "normalized", "origin": "bottom_left"}, [0.25, 0.75]),
        ({"unit": "px", "origin": "centre_y_down"}, [-480, -270]),
        ({"unit": "normalized", "origin": "centre_y_up"}, [-0.25, 0.25]),
    ],
)
def test_an_explicit_map_wins_and_takes_labels_or_indices(settings, sample):
    explicit = msgspec.convert({"eyes": [{"x": "H", "y": 1, "valid": "ok"}], "lost": -1, **settings}, ChannelMap)
    layout = recognise("Lab", channels("h v ok x_px y_px"), SCREEN, explicit)
    eyes_px = in_px(layout, np.array([[*sample, 1, 9, 9], [*sample, 0, 9, 9], [-1, -1, 1, 9, 9]]))
    assert_array_equal(eyes_px[:, 0], [[480, 270], [nan, nan], [nan, nan]])


@pytest.mark.parametrize("key", ["missing", 2])
def test_an_explicit_map_must_fit_the_stream(key):
    with pytest.raises(UserError, match=f"has no channels {key!r}"):
        recognise("Lab", channels("h v"), SCREEN, ChannelMap((Eye("h", key),), "px"))


def test_unlabelled_channels_are_counted():
    assert channels_of("<info><channel_count>2</channel_count><desc/></info>") == [Channel(), Channel()]


@pytest.mark.parametrize("count", ["<", "many", "-1", "4000000000"])
def test_a_damaged_header_is_refused(count):
    with pytest.raises(UserError):
        channels_of(f"<info><channel_count>{count}</channel_count></info>")
