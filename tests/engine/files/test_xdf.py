import numpy as np
import pytest
from numpy.testing import assert_allclose

from engine.errors import UserError
from engine.messages import Event, Fault
from tests.engine.files.makers import T_S, XY_PX, read, samples_per_reading, xdf, xdf_stream
from tests.nodes.sources.makers import tobii_script

TOBII = ["left_x", "left_y", "left_pupil", "right_x", "right_y", "right_pupil"]
ON = Event.of(0, "image_on", image_id="a", size_px=[512, 512], rect_px=[420, 0, 1080, 1080]).text


def viewer(shift_s=0, **keys):
    return xdf_stream("ReadingEvents", np.add([5.095, 5.395], shift_s), [ON, '{"event":"image_off"}'], **keys)


def tracker(shift_s=0, labels=("x_px", "y_px"), name="Eyes", **keys):
    return xdf_stream(name, T_S + shift_s, XY_PX, labels, **keys)


def test_recorded_times_survive_a_false_rate_and_a_hole(tmp_path):
    t_s = 100 + np.arange(120) / 60 + 0.4 * (np.arange(120) >= 60)
    values = [(0.25, 0.5, np.nan, 0.75, 0.5, np.nan)] * 120  # no pupil size, which gaze does not need
    result = read(xdf(tmp_path, xdf_stream("Tobii", t_s, values, TOBII)))
    assert_allclose(result.t_s, t_s, rtol=0, atol=1e-9)
    assert (result.eyes_px == [[480, 540], [1440, 540]]).all()


def test_gaze_and_events_from_two_computers_meet_on_the_recorder_clock(tmp_path):
    streams = tracker(9000, host="eyes", offset_s=-9000), viewer(300, host="viewer", offset_s=-300)
    result = read(xdf(tmp_path, *streams))
    assert samples_per_reading(result) == [("a", 30)]
    assert_allclose(result.t_s, T_S, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("streams", "cause"),
    [
        ([tracker(1.8e9), viewer()], "Unix time"),
        ([tracker(host="eyes", offset_s=None), viewer()], "lacks the clock offsets"),
        ([tracker(), tracker(name="Other")], "2 gaze streams.*Eyes.*Other"),
        ([tracker(labels=["x", "y"], name="pupil_labs_Gaze")], "head-worn"),
        ([xdf_stream("ETG", [1], [[1] * 3], ["x_px", "y_px", "SceneFrameNumber"])], "head-worn"),
        ([tracker(labels=["Screen_X_both", "Screen_Y_both"], name="iViewNG-Gaze")], "head-worn"),
        ([tracker(labels=["u", "v"])], "no layout"),
        ([tracker()[:1]], "is empty"),
        ([viewer()], "no gaze stream.*ReadingEvents"),
    ],
)
def test_refusals(tmp_path, streams, cause):
    with pytest.raises(UserError, match=cause):
        read(xdf(tmp_path, *streams))


def test_a_recording_that_was_cut_off_keeps_what_is_whole(tmp_path):
    path = xdf(tmp_path, tracker(offset_s=None))
    path.write_bytes(path.read_bytes()[:-100])
    result = read(path)
    assert (len(result.t_s), "cut off" in result.notes) == (50, True)


def test_a_script_that_sends_the_keys_of_tobiis_sdk_as_type_et(tmp_path):
    stream = tobii_script()
    labels = [channel.partition(":")[0] for channel in stream.channels.split()]
    result = read(xdf(tmp_path, xdf_stream("Desk 2", T_S[:30], [stream.seen] * 30, labels, kind="ET")))
    assert result.eyes_px.tolist() == [stream.eyes_px] * 30


def test_each_run_of_a_restarted_tracker_has_its_own_layout(tmp_path):
    later = xdf_stream("Eyes", T_S + 9, [(0, 270, 480)] * len(T_S), ["count", "y_px", "x_px"])
    result = read(xdf(tmp_path, later, tracker()))
    assert result.t_s.tolist() == [*T_S, *(T_S + 9)]
    assert (result.eyes_px[len(T_S) :] == [480, 270]).all()


TRUE_S, N = 5 + np.arange(300) / 60, np.arange(300)


@pytest.mark.parametrize(
    ("t_s", "expected"),
    [
        (TRUE_S - 0.4037 * (N >= 120), [("clock_step", 6.6, 9.6)]),
        (TRUE_S - 0.1037 * (N >= 120), [("clock_step", 6.9, 9.9)]),
        (5 + N // 20 / 3 + N * 1e-5, [("burst_timestamps", 5, 9.7)]),
        (5 + N // 20 / 3 + N % 20 / 600, [("burst_timestamps", 5, 9.7)]),  # filled in at a false rate
        (TRUE_S[np.r_[:100, 110:120, 100:110, 120:300]], []),  # two chunks swapped
        (TRUE_S[np.r_[:100, 101:120, 100, 120:300]], []),
        (TRUE_S[np.r_[:120, 100:280]], []),  # a chunk sent twice
        (TRUE_S[N // 2 * 2], []),
        (TRUE_S + N // 5 * 0.4, []),  # eyes that are seldom seen
    ],
)
def test_timestamps_that_cannot_be_believed_are_flagged(tmp_path, t_s, expected):
    result = read(xdf(tmp_path, xdf_stream("Eyes", t_s, [(1, 2)] * 300, ["x_px", "y_px"]), viewer()))
    faults = [(m.flag, round(m.start_s, 1), round(m.end_s, 1)) for m in result.messages if isinstance(m, Fault)]
    assert faults == expected


@pytest.mark.parametrize("kind", ["ET", "Own"])
def test_channels_that_are_not_recognised_can_be_mapped(tmp_path, kind):
    stream = xdf_stream("Desk", T_S[:2], [(1, 0.75, 0.25), (0, 0, 0)], ["ok", "V", "H"], kind=kind)
    path = xdf(tmp_path, stream, xdf_stream("Pulse", T_S[:2], [(60,), (61,)], ["bpm"], kind="ECG"))
    with pytest.raises(UserError, match="--column x_px=NAME"):
        read(path)
    columns = {"x_normalized": "h", "y_normalized": "1", "valid": "ok"}
    assert_allclose(read(path, columns=columns, origin="bottom_left").eyes_px, [[[480, 270]], [[np.nan] * 2]])
