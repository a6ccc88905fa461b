import json

import numpy as np
import pytest

import engine
from engine.messages import Event, Gaze, Look
from engine.wire import encode
from nodes.simulation.session import enact, simulate
from tests.helpers import SCREEN


def analyze(messages, detector=None):
    messages = list(messages)
    gaze = [m for m in messages if isinstance(m, Gaze)]
    t_s, eyes_px = np.concatenate([m.t_s for m in gaze]), np.concatenate([m.eyes_px for m in gaze])
    events = [m for m in messages if isinstance(m, Event)]
    return engine.analyze(t_s, eyes_px[..., 0], eyes_px[..., 1], SCREEN, events, detector)


@pytest.mark.parametrize("rate_hz", [30, 2000])
def test_a_session_is_in_time_order_and_its_images_exist_when_shown(tmp_path, rate_hz):
    times, ids = [], []
    for message in simulate(SCREEN, n_readings=2, rate_hz=rate_hz, seed=7, reading_s=2, images=tmp_path):
        times += np.atleast_1d(message.t_s).tolist()
        if isinstance(message, Event) and (event := json.loads(message.text))["event"] == "image_on":
            ids.append(event["image_id"])
            assert sorted(path.stem for path in tmp_path.iterdir()) == ids
    assert ids == ["simulated-cxr-7-0001", "simulated-cxr-7-0002"]
    assert times[0] == 0
    assert np.diff(times).min() >= 0
    assert np.diff(times).max() == pytest.approx(1 / rate_hz)
    assert message.t_s[-1] - message.t_s[0] == pytest.approx(0.3, abs=2 / rate_hz)


def test_the_seed_decides_everything():
    def run(seed):
        return [encode(m) for m in simulate(SCREEN, n_readings=2, rate_hz=60, seed=seed)]

    assert run(1) == run(1) != run(2)


def test_gaze_features_tell_the_true_labels_apart():
    readings = analyze(simulate(SCREEN, n_readings=12, rate_hz=60, seed=0, preset="mets")).readings.to_pydict()
    abnormal, patches = np.array(readings["reader_label"], bool), np.array(readings["unique_patches"])
    assert patches[abnormal].max() < patches[~abnormal].min()
    assert set(readings["reader_id"]) == {"simulated"}
    assert np.mean(np.subtract(readings["end_s"], readings["start_s"])) == pytest.approx(6, rel=0.15)


@pytest.mark.parametrize("detector", ["ivt", "adaptive"])
@pytest.mark.parametrize("rate_hz", [60, 600])
def test_detection_recovers_an_enacted_table(detector, rate_hz):
    x = np.array([0.5, 0.5, 0.505, 0.9, 1.04, 0.1, 0.13, 0.13])  # repeated, close, far and off the image
    y = np.array([0.5, 0.5, 0.5, 0.2, 0.3, -0.02, 0.9, 0.82])
    duration_s = np.array([0.3, 0.2, 1.0, 0.15, 0.3, 0.25, 0.4, 0.2])
    looks = [Look("a", x, y, duration_s, reader_id="r", size_px=(800, 600), label=1), Look("b", *np.empty((3, 0)))]
    result = analyze(enact(looks, SCREEN, rate_hz=rate_hz), detector)
    found = result.fixations.to_pydict()
    assert found["x"] == pytest.approx(x, abs=0.002)
    assert found["y"] == pytest.approx(y, abs=0.002)
    assert found["duration_s"] == pytest.approx(duration_s, abs=0.02 + 2 / rate_hz)
    assert found["on_image"] == [True] * 4 + [False] * 2 + [True] * 2
    assert result.readings.to_pydict()["reader_label"][0] == 1
