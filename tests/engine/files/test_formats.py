"""Every format gives the same simulated scanpath, and the real files give their known answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from engine.errors import UserError
from engine.files import text
from engine.files.formats import expand
from engine.screen import Screen
from tests.engine.files import makers
from tests.engine.files.makers import read, samples_per_reading, table, write


@pytest.fixture(params=[text.BLOCK_CHARS, 200], ids=["one block", "many blocks"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARS", request.param)


@pytest.mark.parametrize("make", makers.SAMPLE_FORMATS)
def test_samples_are_seconds_and_screen_pixels(make, tmp_path, blocks):
    result = read(make(tmp_path))
    assert_allclose(result.t_s, makers.T_S, rtol=0, atol=5e-7)
    for eye in result.eyes_px.transpose(1, 0, 2):
        assert_allclose(eye, makers.XY_PX)
    assert [count for _, count in samples_per_reading(result)] == [60]


@pytest.mark.parametrize("make", makers.FIXATION_FORMATS)
def test_fixations_are_seconds_and_shares_of_the_image(make, tmp_path):
    result = read(make(tmp_path))
    (look,) = result.looks
    assert (look.image_id.removesuffix(".png"), result.screen) == ("a", None)
    assert_allclose(np.transpose([look.x, look.y, look.start_s, look.duration_s]), makers.FIXATIONS)


@pytest.mark.parametrize(
    "make", [m for m in makers.SAMPLE_FORMATS if m.__name__ not in ("prolab", "bids", "studio3", "smi")]
)
def test_missing_geometry_names_the_options(make, tmp_path):
    with pytest.raises(UserError, match=r"--screen-px .* --screen-mm .* --distance-mm"):
        read(make(tmp_path), screen=None)


def test_geometry_in_the_file_wins_field_by_field(tmp_path):
    result = read(makers.asc(tmp_path), Screen((2560, 1440), (600, 340), 700))
    assert result.screen == Screen((1920, 1080), (600, 340), 700)
    assert "--screen-px 1920x1080" in result.notes


@pytest.mark.parametrize("units", [True, False])
def test_prolab_gives_geometry_media_and_participants(tmp_path, units):
    def media(i):
        return ("",) * 7 if 20 <= i < 30 else (f"{i // 30}.png", 420, 0, 1080, 1080, 2048, 2048)

    result = read(makers.prolab(tmp_path, units, media, recordings=2), screen=None)
    assert result.screen == Screen((1920, 1080), (528, 297), 600)
    assert samples_per_reading(result) == [("0.png", 20), ("1.png", 30)] * 2
    assert [image["reader_id"] for image in result.images] == ["P0", "P0", "P1", "P1"]
    assert (result.images[0]["rect_px"], result.images[0]["size_px"]) == ([420, 0, 1080, 1080], [2048, 2048])
    assert_allclose(np.diff(result.t_s[:60]), 0.01)


def test_prolab_refuses_media_of_unknown_position_and_glasses(tmp_path):
    with pytest.raises(UserError, match="Presented Media position"):
        read(makers.prolab(tmp_path, media=lambda i: ("a.png", "", "", 800, 600, 800, 600)))
    with pytest.raises(UserError, match="head-worn"):
        read(table(tmp_path / "g.tsv", "Recording timestamp,Gaze point X,Gaze point 3D X", [(1, 2, 3)]))


def test_old_tobii_trusts_validity_0_and_1_only(tmp_path):
    rows = [(code * 3333, 0.5, 0.5, code) for code in range(5)]
    result = read(table(tmp_path / "a.tsv", "Time,LGazePos2dx,LGazePos2dy,LValidity", rows))
    assert np.isnan(result.eyes_px[:, 0, 0]).tolist() == [False, False, True, True, True]


def test_validation_targets_become_events(tmp_path, blocks):
    events = read(makers.validation(tmp_path)).events[1:-1]
    assert_allclose([t_s for t_s, _ in events], [5, 5.19, 5.4, 5.59], rtol=0, atol=1e-5)
    assert [tuple(event.values()) for _, event in events] == [
        ("target_on", 480, 270),
        ("target_off",),
        ("target_on", 1440, 810),
        ("target_off",),
    ]


def test_report_in_shares_needs_no_screen(tmp_path):
    (look,) = read(makers.report(tmp_path, scale=(1, 1)), screen=None).looks
    assert (look.x.tolist(), look.reader_id) == ([0.25, 0.75], "s1")


def test_karargyris_samples_give_each_fixation_once(tmp_path, blocks):
    result = read(makers.karargyris(tmp_path, steps=(0.2, 0.4, 0.6, 0.8, 1)))
    assert result.looks[0].duration_s.tolist() == [0.3, 0.2]
    assert "calibration" in result.notes
    (tmp_path / "master_sheet.csv").unlink()
    with pytest.raises(UserError, match=r"master_sheet\.csv"):
        read(tmp_path / "fixations.csv")


def test_reflacx_gaze_beside_a_zoomed_view_has_no_position(tmp_path):
    path = makers.reflacx(tmp_path, views=[(0, 0, 2000, 3000), (0, 0, 1000, 1500)])
    assert_allclose(read(path).looks[0].x, [0.25, np.nan])
    (tmp_path / "metadata_phase_3.csv").unlink()
    (look,) = read(path).looks
    assert (look.image_id, look.size_px) == ("P3R1", (2000, 3000))


def test_reflacx_refuses_an_image_of_unknown_size(tmp_path):
    path = makers.reflacx(tmp_path, views=[(100, 100, 1000, 1500)] * 2)
    (tmp_path / "metadata_phase_3.csv").unlink()
    with pytest.raises(UserError, match="unknown size"):
        read(path)


def test_a_folder_gives_each_recording_once(tmp_path):
    makers.gazepoint_fixations(tmp_path)
    makers.smi_events(tmp_path)
    write(tmp_path / "notes.txt", "hello")
    write(tmp_path / ".hidden" / "a.csv", "hello")
    wanted = [makers.smi(tmp_path), write(tmp_path / "broken.csv", "hello")]
    wanted += [makers.report(tmp_path), makers.gazepoint(tmp_path)]
    assert expand(tmp_path) == wanted
    assert expand(tmp_path / "notes.txt") == [tmp_path / "notes.txt"]


@pytest.mark.parametrize("make", [makers.reflacx, makers.karargyris])
def test_a_data_set_folder_leaves_out_its_side_tables(make, tmp_path):
    with pytest.raises(UserError, match="no recordings"):
        expand(tmp_path)
    assert [make(tmp_path)] == expand(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"t_s,x_px,y_px\n\n", "no gaze samples"),
        ("a.csv", b"image_id,x,y,duration_s\n", "no fixations"),
        ("a.csv", "t_s,x_px,y_px\n0,1,2\n".encode("utf-16"), "UTF-8"),
        ("a.edf", b"SR_RESEARCH_1000FILE\0", "edf2asc"),
        ("a.csv.gz", b"t_s,x_px,y_px\n", "unzipped"),
        ("a.csv", b"x" * 2_000_000, "million characters"),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_names_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "samples", "invalid", "rate_hz"),
    [
        ("tobii_prolab/export_300hz.tsv", [4860], 66, 300),
        ("tobii_sdk/tx300_p1_1.tsv", [651], 9, 300),
        ("validation/Tobii_Spectrum_120Hz.tsv", [2510], 0, 120),
        ("validation/SMI_RED500_500Hz.tsv", [10494], 0, 500),
        ("eyelink/eyelink_binocular_example.asc", [368], 80, 1000),
        ("eyelink/eyelink_monocular_no_dummy_example.asc", [297], 69, 500),
        ("gazepoint/user3_all_gaze.csv", [4, 4], 0, 61),
    ],
)
def test_real_recordings(data, name, samples, invalid, rate_hz):
    result = read(data / "recordings" / name)
    assert [count for _, count in samples_per_reading(result)] == samples
    assert np.isnan(result.eyes_px).all(axis=(1, 2)).sum() == invalid
    assert 1 / np.median(np.diff(result.t_s)) == pytest.approx(rate_hz, rel=0.01)
    assert result.screen.size_px == (1920, 1080)


def test_real_geometry(data):
    screen = read(data / "recordings/tobii_prolab/export_300hz.tsv", screen=None).screen
    assert (screen.size_mm, screen.distance_mm) == ((528, 297), pytest.approx(563, abs=5))


@pytest.mark.parametrize(("name", "offset_px"), [("Tobii_Spectrum_120Hz", 26.4), ("SMI_RED500_500Hz", 43.4)])
def test_real_validation_offsets(data, name, offset_px):
    result = read(data / "recordings/validation" / f"{name}.tsv")
    offsets_px = []
    for (on_s, target), (off_s, _) in zip(result.events[1:-1:2], result.events[2::2], strict=True):
        left_px = result.eyes_px[(result.t_s >= on_s) & (result.t_s < off_s), 0]
        offsets_px.append(np.hypot(*np.median(left_px, axis=0) - (target["x_px"], target["y_px"])))
    assert (len(offsets_px), np.mean(offsets_px)) == (9, pytest.approx(offset_px, abs=0.05))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("xdf/minimal.xdf", "no gaze stream.*SendDataC.*SendDataString"),
        ("xdf/clock_resets.xdf", "no gaze stream.*BioSemi"),
        ("xdf/empty_streams.xdf", "no gaze stream.*ctrl"),
        ("bids", "is empty"),
    ],
)
def test_real_files_without_gaze(data, name, cause):
    (path,) = expand(data / "recordings" / name)
    with pytest.raises(UserError, match=cause):
        read(path, screen=None)


def test_real_fixation_tables(data):
    assert len(read(data / "cxr_p/fixations.csv", None, "s").looks) == 766
    looks = read(data / "kvasir/fixations.csv", None).looks
    assert (len(looks), looks[0].size_px, looks[0].duration_s[0]) == (718, (621, 529), 0.455)
