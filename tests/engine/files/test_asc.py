import numpy as np
import pytest
from numpy.testing import assert_allclose

from engine.errors import UserError
from tests.engine.files.makers import ROWS, XY_PX, asc, asc_samples, read, samples_per_reading

START = "START\t5000 \tLEFT\tSAMPLES\tEVENTS\n"


@pytest.mark.parametrize("tail", ["", "\t...", "\t  127.0\t...", "\t... \t 5012.0\t 4120.0\t 593.2 ............."])
@pytest.mark.parametrize("eyes", ["RIGHT", "LEFT\tRIGHT"])
def test_optional_columns_change_nothing(tmp_path, tail, eyes):
    count = len(eyes.split())
    result = read(asc(tmp_path, f"START\t5000 \t{eyes}\tSAMPLES\n{asc_samples(ROWS, count, tail)}"))
    assert_allclose(result.eyes_px, np.stack([XY_PX] * count, axis=1))


def test_eyes_may_change_between_blocks(tmp_path):
    body = f"START 1 RIGHT\n{asc_samples(ROWS[:1])}END 2\nSTART 3 LEFT RIGHT\n{asc_samples(ROWS[1:2], 2)}"
    assert np.isnan(read(asc(tmp_path, body)).eyes_px[..., 0]).tolist() == [[True, False], [False, False]]


def test_whole_milliseconds_at_2000_hz_become_halves(tmp_path):
    rows = [(5 + i // 2 / 1e3, 9, 9, True) for i in range(20)]
    result = read(asc(tmp_path, f"{START}SAMPLES\tGAZE\tLEFT\tRATE\t2000.00\n{asc_samples(rows)}"))
    assert_allclose(np.diff(result.t_s), 0.0005)


def test_centred_coordinates_with_y_up(tmp_path):
    body = f"MSG 30 GAZE_COORDS -960 540 960 -540\n{START}{asc_samples([(5, -480, 270, True)])}"
    assert read(asc(tmp_path, body)).eyes_px.tolist() == [[[480, 270]]]


def test_trials_name_their_image_before_during_or_after_the_samples(tmp_path):
    body = (
        f"MSG 4990 TRIALID 1\nMSG 4991 !V IMGLOAD FILL C:\\scans\\a 1.png\n"
        f"{START}{asc_samples(ROWS[:20])}END 5195\n"
        f"MSG 5196 TRIALID 2\n{START}{asc_samples(ROWS[20:40])}"
        "MSG 5260 10 !V IMGLOAD CENTER ../b.png 960 540 800 600\nMSG 5350 !V CLEAR 0 0 0\nEND 5395\n"
        f"MSG 5396 TRIALID 3\n{START}{asc_samples(ROWS[40:50])}END 5495\n"
        "MSG 5495 !V IMGLOAD TOP_LEFT c.png 10 20 30 40\nMSG 5496 TRIAL_RESULT 0\n"
        f"MSG 5497 TRIALID 4\n{START}{asc_samples(ROWS[50:])}END 5595\nMSG 5596 !V TRIAL_VAR image d.png\n"
    )
    result = read(asc(tmp_path, body))
    assert samples_per_reading(result) == [("a 1.png", 20), ("b.png", 10), ("c.png", 10), ("d.png", 10)]
    assert [image["rect_px"] for image in result.images[1:3]] == [[560, 240, 800, 600], [10, 20, 30, 40]]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (f"{START}SAMPLES\tHREF\tLEFT\n{asc_samples()}", "line 6: .* not positions on the screen"),
        (f"{START}EFIX L 1 2 3\n", "no gaze samples"),
        (f"{START}5000\t 12.0\n", "line 6: .* fewer than 4"),
        (asc_samples(), "which eyes"),
    ],
    ids=range(4),
)
def test_refusals(tmp_path, body, cause):
    with pytest.raises(UserError, match=cause):
        read(asc(tmp_path, body))


def test_codes_for_lost_gaze(tmp_path):
    rows = [(5, -32768, -32768, True), (5.01, 1e8, 1e8, True), (5.02, -40, 2000, True)]
    assert np.isnan(read(asc(tmp_path, START + asc_samples(rows))).eyes_px[:, 0, 1]).tolist() == [1, 1, 0]
