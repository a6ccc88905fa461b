"""The tracker's own units, pupil size and eye distance, from a stream or a file to the tables."""

import numpy as np
import pylsl
import pytest
import yaml

from engine import Event, journal, read_table
from engine.files import open_recording
from engine.files.layouts import channels_of, recognise
from engine.messages import Gaze
from engine.study.paths import journal_paths
from nodes.sources.network import private_outlet
from tests.helpers import SCREEN, SCREEN_OPTIONS, Running, Tracker, engine, image_on, save_graph, write_graph
from tests.nodes.sources.makers import STREAMS
from tests.recorded import columns, gaze, off, record


def journalled(study):
    return [each for path in journal_paths(study) for each in journal.read(path)[1] if isinstance(each, Gaze)]


def test_a_real_tracker_never_runs_on_a_screen_that_nobody_gave(tmp_path):
    assert "measure" in engine("init", tmp_path, "--source", "lsl").stdout
    refused = engine("run", tmp_path / "graph.yaml", check=False, timeout=60)
    assert refused.returncode and "`size_px`" in refused.stderr and not journal_paths(tmp_path / "study")


@pytest.mark.parametrize("keeps", [True, False])
def test_a_replay_on_the_true_screen_mends_a_wrong_one_and_pupils_are_kept_only_if_the_graph_says_so(tmp_path, keeps):
    """A simulated Tobii stream on a monitor of 2560x1440, under a graph that says 1920x1080."""
    tracker, study = Tracker(), tmp_path / "study"
    tracker.gaze = private_outlet(STREAMS["tobii"]._replace(name=tracker.source["gaze"]).info(tracker.id))
    graph = yaml.safe_load(write_graph(tmp_path, source=tracker.source | {"max_late_s": 2}).read_text())
    with Running(save_graph(tmp_path, {key: graph[key] for key in graph if keeps or key != "keep"})) as run:
        run.wait_for("ready")
        now_s = pylsl.local_clock()
        tracker.send(image_on(now_s, size_px=(2560, 1440), rect_px=(0, 0, 2560, 1440)))
        tracker.send(off(now_s + 0.3))
        for number in range(60):
            tracker.gaze.push_sample([0.75, 0.75, 3, 0.75, 0.75, 4], now_s + number / 100)
        run.wait_for("reading 1:")
        assert run.stop() == 0
    assert {(*each.eyes[0, 0], *each.channels) for each in journalled(study)} == {(0.75, 0.75, *["pupil_mm"] * keeps)}
    true_screen = "--screen-px", "2560x1440", "--screen-mm", "597x336", "--distance-mm", "650"
    engine("process", study, "--out", tmp_path / "mended", *true_screen)
    assert columns(tmp_path / "mended", "fixations", "x", "y", "pupil_mm") == [(0.75, 0.75, 3.5 if keeps else None)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tobii", {"pupil_mm": [3, 3]}),
        ("titta", {"pupil_mm": [1, 1]}),
        ("eyelink", {"pupil_au": [1, 1]}),
        ("smi", {"pupil_mm": [1, 1], "distance_mm": [1, 1]}),
        ("eyelogic", {"pupil_mm": [2, 2], "distance_mm": [1, 1]}),
        ("plain", {}),
    ],
)
def test_what_each_makers_stream_measures(name, expected):
    stream = STREAMS[name]
    channels = channels_of(stream.info().as_xml())
    assert recognise(stream.name, channels, SCREEN).sample(0.0, stream.seen).channels == expected
    assert recognise(stream.name, channels, SCREEN, keep=()).sample(0.0, stream.seen).channels == {}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tobii_prolab/export_300hz.tsv", {"pupil_mm": (2, 6), "distance_mm": (550, 575)}),
        ("tobii_sdk/tx300_p1_1.tsv", {"pupil_mm": (3, 5), "distance_mm": (540, 600)}),
        ("eyelink/eyelink_binocular_example.asc", {"pupil_au": (200, 400)}),
        ("gazepoint/user3_all_gaze.csv", {"pupil_mm": (3, 6), "pupil_au": (10, 30)}),
    ],
)
def test_what_real_files_measure(data, name, expected):
    parts = [each for each in open_recording(data / "recordings" / name, SCREEN).messages if isinstance(each, Gaze)]
    assert parts[0].channels.keys() == expected.keys()
    for channel, (low, high) in expected.items():
        assert low < np.nanmedian(np.concatenate([part.channels[channel] for part in parts])) < high


@pytest.mark.parametrize("detector", ["ivt", "idt", "adaptive"])
def test_degrees_follow_the_measured_distance(tmp_path, detector):
    """The same eye movements, from the graph's distance and from twice that."""
    noise_px, found = np.random.default_rng(0).normal(0, 2, (600, 1, 2)), []
    for times in 1, 2:
        samples = gaze([(0, 0, 0.5), (25, 0, 0.5), (200, 0, 1)], 300, distance_mm=650 * times)
        samples.eyes[:] = (960, 540) + times * (samples.eyes + noise_px)
        study = record(tmp_path / f"study{times}", [image_on(0), off(2), samples], detector=detector)
        assert set(columns(study, "fixations", "distance_mm")) == {(650 * times,)}
        [(px_per_deg,)] = set(columns(study, "fixations", "image_px_per_deg"))
        assert px_per_deg == pytest.approx(times * SCREEN.px_per_deg, abs=0.001)
        measures = ("fixations", "start_s"), ("saccades", "amplitude_deg"), ("readings", "rms_s2s_deg")
        found.append([columns(study, *measure) for measure in measures])
    assert found[0] == found[1]


def test_a_validation_follows_the_measured_distance(tmp_path):
    target = Event.of(0, "target_on", x_px=960, y_px=540), Event.of(1, "target_off")
    study = record(tmp_path / "study", [*target, gaze([(1000, 540, 1.5)], distance_mm=325)])
    assert read_table(study, "validations")["offset_deg"][0].as_py() == pytest.approx(80 / SCREEN.px_per_deg, rel=0.01)


@pytest.mark.parametrize("kind", ["csv", "bids"])
def test_pupils_survive_an_export_and_are_dropped_by_a_graph_that_keeps_none(tmp_path, kind):
    pupil_mm = np.repeat([3, 0, 3, 5], [20, 10, 20, 50])  # 0 is a tracker's word for lost
    samples = gaze([(600, 340, 0.5), (1200, 340, 0.5)], pupil_mm=pupil_mm, distance_mm=600)
    study = record(tmp_path / "study", [image_on(0), off(1), samples], detector="idt")
    assert columns(study, "fixations", "pupil_mm") == [(3,), (5,)]
    engine("export", study, "--format", kind, "--out", tmp_path / kind)
    engine("process", tmp_path / kind, "--out", tmp_path / "back", *SCREEN_OPTIONS)
    assert [(round(a), b) for a, b in columns(tmp_path / "back", "fixations", "pupil_mm", "distance_mm")] == [
        (3, 600),
        (5, 600),
    ]

    graph = save_graph(tmp_path, yaml.safe_load(write_graph(tmp_path).read_text()) | {"keep": []})
    for name, source in ("replayed", study), ("imported", tmp_path / kind):
        engine("process", source, "--out", tmp_path / name, "--graph", graph)
        assert [each.channels for each in journalled(tmp_path / name)] == [{}]
