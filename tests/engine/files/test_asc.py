import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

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


def script(folder, *steps):
    """Numbers are so many samples at 100 Hz, `[` and `]` start and stop recording, and the rest are messages."""
    t_ms, lines = 5000, []
    for step in steps:
        if isinstance(step, int):
            lines.append(asc_samples([((t_ms + 10 * i) / 1e3, 710, 290, True) for i in range(step)]))
        else:
            forms = {"[": f"START\t{t_ms} \tLEFT\tSAMPLES\tEVENTS\n", "]": f"END\t{t_ms} \tSAMPLES\tEVENTS\n"}
            lines.append(forms.get(step, f"MSG\t{t_ms} {step}\n"))
        t_ms += 10 * step if isinstance(step, int) else 3000 * (step == "]")
    return asc(folder, "".join(lines))


VAR, LOAD = "!V TRIAL_VAR", "!V IMGLOAD"
STYLES = {
    "Experiment Builder": lambda name: [
        *("TRIALID 0", "[", "-4 !V DRAW_LIST ../../runtime/dataviewer/a/graphics/VC_1.vcl", 30, "]"),
        *(f"{VAR} Trial_Index_ 1", f"{VAR} cross fix.bmp", f"{VAR} xray {name}", "TRIAL_RESULT 0"),
    ],
    "a picture of the screen": lambda name: [
        *("TRIALID 0", "[", f"{LOAD} FILL ../../runtime/images/{ord(name[0])}.png", 30, "]", f"{VAR} xray {name}"),
    ],
    "OpenSesame": lambda name: [
        *("[", 40, "]"),  # a drift check
        *("[", 3, "start_trial", 24, "var width 1920", f"var target /pool/{name}", 3, "]", "stop_trial"),
    ],
    "PsychoPy": lambda name: [
        *("TRIALID 1", "[", 5, "!V CLEAR 116 116 116", f"{LOAD} CENTER ../../images/{name} 960 540 1920 1080", 30),
        *("!V CLEAR 128 128 128", 10, "]", f"{VAR} image {name}", "TRIAL_RESULT 0"),
    ],
    "marked after the start, and never ended": lambda name: ["[", 2, "TRIALID 1", f"{VAR} pic {name}", 28, "]"],
    "named ahead of the mark": lambda name: [f"{VAR} pic {name}", "TRIALID 1", "[", 30, "]"],
    "named after the result": lambda name: ["TRIALID 1", "[", 30, "]", "TRIAL_RESULT 0", f"{VAR} pic {name}"],
    "named in the mark": lambda name: [f"TRIALID 7 {name}", "[", 30, "]"],
    "marked afterwards": lambda name: ["[", 30, "]", "TRIALID 1", f"{VAR} pic {name}", "TRIAL_RESULT 0"],
    "no marks, named ahead": lambda name: [f"{LOAD} FILL {name}", "[", 30, "]"],
    "no marks, named after": lambda name: ["[", 30, "]", f"{LOAD} FILL {name}"],
    "no marks, a free message": lambda name: ["[", f"Stimulus {name} shown", 30, "]"],
    "loaded as it stops": lambda name: ["TRIALID 1", "[", 29, f"{LOAD} CENTER  {name}", 1, "]"],
    "on a background": lambda name: [
        *("TRIALID 1", "[", f"{LOAD} FILL frame.png", f"{LOAD} CENTER {name} 960 540 512 512", 30, "]"),
    ],
    "with a button": lambda name: [
        *("TRIALID 1", "[", f"{LOAD} CENTER {name} 960 540 1000 1000", 10),
        *(f"{LOAD} TOP_LEFT ok{name} 1700 1000 120 60", 20, "]"),
    ],
    "with a button, and no sizes": lambda name: [
        *("TRIALID 1", "[", f"{LOAD} CENTER {name} 960 540", f"{LOAD} CENTER ok{name} 1800 1000", 30, "]"),
    ],
}


@pytest.mark.parametrize("style", STYLES)
def test_each_trial_is_one_reading_of_its_own_image(tmp_path, style):
    names = ["a.png", "b.JPG", "b.JPG", "c.dcm"]
    result = read(script(tmp_path, *(step for name in names for step in STYLES[style](name))))
    assert samples_per_reading(result) == [(name, 30) for name in names]


@pytest.mark.parametrize("marks", [("TRIALID 1", "TRIAL_RESULT 0"), ("start_trial", "stop_trial")])
def test_trials_within_one_recording_are_cut_at_their_marks(tmp_path, marks):
    path = script(tmp_path, "[", 5, marks[0], 20, marks[1], 7, marks[0], 30, marks[1], 5, "]")
    assert samples_per_reading(read(path)) == [("eyelink-1", 20), ("eyelink-2", 30)]


def test_messages_that_name_images_cut_a_recording_that_has_no_trials(tmp_path):
    path = script(tmp_path, "[", 5, "onset a.png", 20, "onset b.png", 30, "]")
    assert samples_per_reading(read(path)) == [("a.png", 20), ("b.png", 30)]


def test_a_stop_within_a_trial_is_a_pause(tmp_path):
    result = read(script(tmp_path, "TRIALID 1", "[", 10, "]", "[", 10, "]", "TRIAL_RESULT 0"))
    assert [event["event"] for _, event in result.events] == ["image_on", "pause", "resume", "image_off"]


def test_the_user_chooses_among_variables(tmp_path):
    path = script(tmp_path, "TRIALID 1", "[", 10, "]", f"{VAR} left a.png", f"{VAR} right b.png", f"{VAR} Case 17")
    assert "--column image_id=" in read(path).notes
    assert [read(path, columns={"image_id": name}).images[0]["image_id"] for name in ("right", "Case")] == [
        "b.png",
        "17",
    ]
    with pytest.raises(UserError, match="These name images: left, right"):
        read(path, columns={"image_id": "other"})


@pytest.mark.parametrize(
    ("load", "rect_px"),
    [
        ("CENTER x/a.png 960 540", [460, 140, 1000, 800]),
        ("CENTER a.png", [460, 140, 1000, 800]),
        ("TOP_LEFT a.png 10 20", [10, 20, 1000, 800]),
    ],
)
def test_an_image_without_a_size_has_its_own(tmp_path, load, rect_px):
    Image.new("L", (1000, 800)).save(tmp_path / "a.png")
    path = script(tmp_path, "TRIALID 1", "[", f"{LOAD} {load}", f"{LOAD} CENTER cross.png 960 540", 10, "]")
    result = read(path, images=tmp_path)
    assert ([image["rect_px"] for image in result.images], result.flags) == ([rect_px], [])
    assert read(path).flags == ["unknown_position"]


@pytest.mark.parametrize(
    ("placement", "rect_px"),
    [
        (None, [0, 0, 1920, 1080]),
        ("fill", [0, 0, 1920, 1080]),
        ("fit", [420, 0, 1080, 1080]),
        ("centre", [710, 290, 500, 500]),
    ],
)
def test_placement_says_where_a_named_image_lay(tmp_path, placement, rect_px):
    Image.new("L", (500, 500)).save(tmp_path / "a.png")
    result = read(script(tmp_path, "[", 10, "]", f"{VAR} pic a.png"), images=tmp_path, placement=placement)
    assert (result.images[0]["rect_px"], result.flags) == (rect_px, [] if placement else ["unknown_position"])


def test_images_side_by_side_are_panes_of_one_case(tmp_path):
    loads = (f"{LOAD} TOP_LEFT {name} {x} 0 900 900" for name, x in (("now.png", 0), ("prior.png", 1000)))
    images = read(script(tmp_path, "TRIALID 1", "[", next(loads), 1, next(loads), 30, "]")).images
    assert [(each["image_id"], each["pane"], each["case_id"]) for each in images] == [
        ("now.png", "1", "now.png+prior.png"),
        ("prior.png", "2", "now.png+prior.png"),
    ]


def test_a_file_of_events_gives_one_eyes_fixations(tmp_path):
    def trial(t_ms, name):
        fixations = (f"EFIX {eye}   {t_ms}\t{t_ms + 296}\t300\t  480.0\t  810.0\t    755\n" for eye in "LR")
        block = f"START {t_ms} LEFT RIGHT EVENTS\n{''.join(fixations)}END {t_ms + 400}\n"
        return f"MSG {t_ms} TRIALID 0\n{block}MSG {t_ms + 401} {VAR} p {name}\n"

    looks = read(asc(tmp_path, trial(1000, "a.png") + trial(4000, "b.png")), screen=None).looks
    assert [(look.image_id, *look.x, *look.y, *look.duration_s) for look in looks] == [
        (name, 0.25, 0.75, 0.3) for name in ("a.png", "b.png")
    ]
