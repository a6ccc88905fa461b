import pytest
from numpy.testing import assert_allclose

from engine.errors import UserError
from engine.files.formats import expand
from engine.messages import Gaze
from tests.engine.files.makers import ROWS, T_S, XY_PX, read, samples_per_reading, table

SAMPLES = {"t_ms": "Clock", "x_px": "Look X", "y_px": "look y"}


@pytest.fixture
def foreign(tmp_path):
    rows = [(t * 1e3, *((x, y, 1) if ok else (7, 7, 0)), 3.5, "ab"[t > 5.295], "Doe", 1) for t, x, y, ok in ROWS]
    return table(tmp_path / "a.txt", "Clock,Look X,Look Y,Good,Size,Slide,Name,duration", rows, ";")


def test_an_unknown_table_is_answered_with_its_columns_and_the_option(foreign):
    with pytest.raises(UserError, match=r"Line 1 has the columns Clock, Look X, .* --column t_ms=NAME") as error:
        read(foreign)
    assert "Doe" not in str(error.value) and "UTF-8" not in str(error.value)


def test_mapped_samples(foreign):
    columns = SAMPLES | {"valid": "Good", "pupil_mm": "Size", "image_id": "Slide"}
    result = read(foreign, columns=columns)
    assert_allclose(result.t_s, T_S)
    assert_allclose(result.eyes_px[:, 0], XY_PX)
    assert samples_per_reading(result) == [("a", 30), ("b", 30)]
    assert next(m for m in result.messages if isinstance(m, Gaze)).channels["pupil_mm"][0] == 3.5
    assert expand(foreign.parent, columns) == [foreign]


def test_a_table_without_a_header_in_shares_from_the_centre(tmp_path):
    path = table(tmp_path / "a.txt", "", [(0.25, 0.25, 1.0), (0, 0, 1.01)], "\t")
    with pytest.raises(UserError, match="3 columns and no header"):
        read(path)
    result = read(path, columns={"x_normalized": "1", "y_normalized": "2", "t_s": "3"}, origin="centre_y_up")
    assert result.eyes_px[:, 0].tolist() == [[1440, 270], [960, 540]]


def test_mapped_fixations(tmp_path):
    path = table(tmp_path / "a.csv", "From,To,X,Y,Trial", [(0, 300, 480, 270, 1), (0, 200, 960, 540, 2)])
    columns = {"start_ms": "From", "end_ms": "To", "x_screen_px": "X", "y_screen_px": "Y", "reading_id": "Trial"}
    looks = read(path, columns=columns).looks
    assert [(look.image_id, *look.x, *look.duration_s) for look in looks] == [("a-1", 0.25, 0.3), ("a-2", 0.5, 0.2)]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (SAMPLES | {"x": "Look X", "time": "Clock"}, "no role called 'time'"),
        (SAMPLES | {"y_px": "Look Z"}, "no header with .* Look Z.* has the columns Clock"),
        (SAMPLES | {"y_px": "Look X"}, "two roles"),
        ({"t_ms": "Clock"}, "position"),
        ({"x_px": "Look X", "y_px": "Look Y"}, "no column `t_s`"),
    ],
)
def test_bad_maps(foreign, columns, cause):
    with pytest.raises(UserError, match=cause):
        read(foreign, columns=columns)
