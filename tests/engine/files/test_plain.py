import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from engine.errors import UserError
from engine.export.cells import escape
from engine.files import fixations, open_recording, text
from engine.files.labels import read_labels
from engine.messages import Event, Gaze
from tests.engine.files import makers
from tests.engine.files.makers import read, samples_per_reading, table, write

SAVED_AS = {
    "semicolons and decimal commas": lambda s: s.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": lambda s: s.replace(",", "\t").replace(".", ","),
    "BOM and CRLF": lambda s: "\ufeff" + s.replace("\n", "\r\n"),
    "upper case": lambda s: s.split("\n")[0].upper() + s[s.index("\n") :],
    "empty rows": lambda s: s.replace("\n", "\n\n,,\n  \n"),
    "title": lambda s: "Reader study, day 1\n\n" + s,
    "spaces": lambda s: s.replace(",", " , "),
    "quotes": lambda s: '"' + s.strip().replace(",", '","').replace("\n", '"\n"').replace(".", ",") + '"',
    "separator after each row": lambda s: s.replace("\n", ",\n").replace(",\n", "\n", 1),
}


@pytest.mark.parametrize("change", SAVED_AS)
@pytest.mark.parametrize("make", [makers.plain, makers.plain_fixations, makers.old_tobii, makers.reflacx])
def test_how_a_table_was_saved_changes_nothing(tmp_path, make, change):
    path = make(tmp_path)
    clean = read(path)
    changed = read(write(path, SAVED_AS[change](path.read_text().replace("\t", ","))))
    assert repr(changed.messages) == repr(clean.messages)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("t_s,x_px,y_px\n0,5,5\n\n  \n0.1,abc,5\n", "line 5: `x_px` is 'abc'"),
        ("t_s,x_px,y_px\n0,5,5\n,5,5\n", "line 3: `t_s` is empty"),
        ("t_s,x_px,y_px\n0,5,5\n0,1,5,5\n", "line 3: this row has 4 cells"),
        ("t_s,x_px\n0,5\n", "no column `y_px`"),
        ("t_s,x_px,y_px,X_PX\n0,5,5,6\n", "two columns"),
        ("t_s,x,y\n0,5,5\n", "no unit or origin"),
        ("time,x_px,y_px\n0,5,5\n", "--time-unit"),
        ("t_s\tx_px\ty_px\n0.5\t1,234\t5\n", "decimals or thousands"),
        ("t_s;x_px;y_px\n0,5;1.234;5\n", "in a file with decimal commas"),
        ("t_s;x_px;y_px\n0,5;1.234,5;5\n", "one decimal mark"),
        ("t_s,x_px,y_px\n" + "0,0.5,0.25\n" * 3, "between 0 and 1"),
        ("t_s,x_px,y_px\n" + "".join(f"{8 * i},5,5\n" for i in range(20)), "8 s apart"),
        ("t_s,x_px,y_px,reader_id\n" + "0,5,5,a\n0,5,5,b\n" * 20, "changes, with every row"),
        ("image_id,x,y,duration\na,0.5,0.5,1\n", "--time-unit"),
        ("image_id,x,y,duration_s\na,512,300,1\n", "like pixels"),
        ("image_id,x,y,duration_s\na,0.5,0.5,-1\n", "line 2: .* negative"),
        ("image_id,x,y,duration_s\n,0.5,0.5,1\n", "line 2: `image_id` is empty"),
        ("image_id,x,y,duration_s\na,0.5,0.5,1\nTotal,0.5,0.5,1\n", "line 3: .* a total"),
        ("MEDIA_ID;TIME;BPOGX;BPOGY\n0;0;0,5;0,5\n\nTotal;0,1;0,5;0,5\n;;;\n", "line 4: .* a total"),
    ],
    ids=lambda value: value[-20:],
)
def test_ambiguous_or_bad_tables_name_the_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(write(tmp_path / "a.csv", content))


def test_an_error_far_down_names_its_line(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARS", 100)
    path = makers.plain(tmp_path)
    recording = open_recording(write(path, f"Title\n{path.read_text()}\n5.6,x,1\n"), makers.SCREEN)
    assert isinstance(next(recording.messages), Event)
    with pytest.raises(UserError, match="line 64: "):
        list(recording.messages)


@pytest.mark.parametrize(("column", "option"), [("t_ms", None), ("time", "ms"), ("Time (ms)", "s")])
def test_the_unit_comes_from_the_name_before_the_option(tmp_path, column, option):
    path = table(tmp_path / "a.csv", f"{column},x_px,y_px", [(1500, 5, 5)])
    assert read(path, time_unit=option).t_s.tolist() == [1.5]


def test_ids_stay_verbatim_and_rows_need_not_be_adjacent(tmp_path):
    ids = ["007", "7", "1.10", "NA", "Müller", "'t Hart", "=1+1"]
    rows = [(escape(i), reader, x, 0.5, 1) for x in (0.2, 0.1) for reader in ("01", "") for i in ids]
    looks = read(table(tmp_path / "a.csv", "image_id,reader_id,x,y,duration_s", rows)).looks
    assert [(look.image_id, look.reader_id) for look in looks] == [(i, r) for r in ("01", None) for i in ids]
    assert all(look.x.tolist() == [0.2, 0.1] and look.start_s is None for look in looks)


def test_an_id_that_is_not_utf8_is_refused_and_not_shown(tmp_path):
    (tmp_path / "a.csv").write_bytes("image_id,x,y,duration_s\nMüller,0,0,1\n".encode("cp1252"))
    with pytest.raises(UserError, match="line 2: `image_id` is not UTF-8") as error:
        read(tmp_path / "a.csv")
    assert "ller" not in str(error.value)


def test_exported_fixations_keep_looks_labels_and_origin(tmp_path):
    header = "reading_id,image_id,x,y,start_s,duration_s,on_image,reader_label,origin"
    rows = [
        ("r1", "a", 0.2, 0.5, 2, 1, "false", 1, "simulated"),
        ("r1", "a", 0.1, 0.5, 1, 1, "true", 1, "simulated"),
        ("r2", "a", 0.3, 0.5, 9, 1, "true", "", "simulated"),
    ]
    result = read(table(tmp_path / "a.csv", header, rows))
    assert_array_equal(result.looks[0].x, [0.1, np.nan])
    assert ([look.label for look in result.looks], result.origin) == ([1, None], "simulated")


def test_events_in_a_sample_table_replace_its_ids(tmp_path):
    on = Event.of(0, "image_on", image_id="a", size_px=[9, 9], rect_px=[1, 2, 3, 4]).text.replace('"', '""')
    rows = [(0, 5, 5, "b", ""), (0.1, "", "", "", f'"{on}"'), (0.1, 5, 5, "b", "blink"), (0.2, 5, 5, "b", "")]
    rows.append((0.2, "", "", "", '"{""event"":""image_off""}"'))
    result = read(table(tmp_path / "a.csv", "t_s,x_px,y_px,image_id,event", rows))
    assert (samples_per_reading(result), len(result.t_s)) == ([("a", 1)], 3)


def test_time_that_restarts_is_shifted_and_blank_ids_are_no_reading(tmp_path):
    rows = [(t, 5, 5, image) for image in ("a", "", "a", "b") for t in (0, 0.01, 0.02)]
    result = read(table(tmp_path / "a.csv", "t_s,x_px,y_px,image_id", rows))
    assert samples_per_reading(result) == [("a", 3), ("a", 3), ("b", 3)]
    assert (np.diff(result.t_s) > 0).all()
    assert "no reading: 3." in result.notes


@given(st.lists(st.sampled_from([0.01, 0.01, 0, 0.3, 2, 10]), min_size=1, max_size=8), st.data())
def test_repeats_swaps_and_holes_keep_their_times_and_their_reading(tmp_path_factory, steps_s, data):
    t_s = 1.7e9 + np.cumsum([*[0.01] * 12, *steps_s, 0.01, 0.01])
    for i in data.draw(st.sets(st.sampled_from([0, 5, len(t_s) - 2]))):
        t_s[[i, i + 1]] = t_s[[i + 1, i]]
    result = read(table(tmp_path_factory.mktemp("a") / "a.csv", "t_s,x_px,y_px", [(t, 5, 5) for t in t_s]))
    assert_array_equal(result.t_s, t_s)
    assert samples_per_reading(result) == [("a", len(t_s))]


def test_long_files_come_in_chunks_as_progress_rises(tmp_path):
    path = write(tmp_path / "a.csv.gz", "t_s,x_px,y_px\n" + "".join(f"{i}e-3,5,5\n" for i in range(300_000)))
    recording = open_recording(path, makers.SCREEN)
    sizes, shares = zip(
        *[(len(m.t_s), recording.progress()) for m in recording.messages if type(m) is Gaze], strict=True
    )
    assert (sum(sizes), max(sizes)) == (300_000, 65_536)
    assert shares[0] < shares[-1] == 1


def test_size_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(fixations, "MAX_FIXATIONS", 1)
    with pytest.raises(UserError, match="over 1 fixations"):
        read(makers.plain_fixations(tmp_path))
    monkeypatch.setattr(text, "MAX_TEXT_CHARS", 100)
    with pytest.raises(UserError, match="Split it"):
        read(makers.plain(tmp_path))


def test_labels(tmp_path):
    path = write(tmp_path / "a.csv", "Labels\nImage ID;Label\n007;1\nNA;0,0\nb;\n007;TRUE\n")
    assert read_labels(path) == {"007": 1, "NA": 0}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,2", "line 2: `label` is '2'"),
        ("a,0\na,1", "line 3: .* other label"),
        (",1", "no `image_id`"),
        ("", "no labels"),
    ],
)
def test_bad_labels(tmp_path, rows, cause):
    with pytest.raises(UserError, match=cause):
        read_labels(write(tmp_path / "a.csv", f"image_id,label\n{rows}\n"))


def test_an_id_typed_in_two_ways_is_noted(tmp_path):
    for header, row in (("image_id,x,y,duration_s", "{},0,0,1"), ("image_id,t_s,x_px,y_px", "{},0,5,5")):
        path = write(tmp_path / "a.csv", "\n".join([header, row.format("scan"), row.format("Scan")]))
        assert "letter case" in read(path).notes


@pytest.mark.parametrize(("separator", "first_s"), [(";", 1), ("\t", 0)])
def test_commas_before_three_digits_are_decimal_where_the_file_says_so(tmp_path, monkeypatch, separator, first_s):
    monkeypatch.setattr(text, "BLOCK_CHARS", 100)
    t_s = first_s + np.arange(40) / 8
    rows = [(f"{t:.3f}".replace(".", ","), 5, 5) for t in t_s]
    assert_array_equal(read(table(tmp_path / "a.csv", "t_s,x_px,y_px", rows, separator)).t_s, t_s)


def test_a_point_among_decimal_commas_is_refused_in_a_block_that_was_parsed_ahead(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_CHARS", 20)
    rows = [(i, "5,5" if i == 20 else "1.234" if i == 24 else 5, 5) for i in range(40)]
    with pytest.raises(UserError, match=r"line 26: .* decimal commas"):
        read(table(tmp_path / "a.csv", "t_ms,x_px,y_px", rows, ";"))


@pytest.mark.parametrize(("header", "row"), [("x,y,duration_s", "0.5,0.5,0.{}"), ("x_px,y_px,t_s", "5,5,0.0{}")])
def test_an_answer_counts_on_any_row_of_its_reading(tmp_path, header, row):
    def labels(*cells):
        rows = [f"{'aaabbbccc'[i]},{cell},{row.format(i + 1)}" for i, cell in enumerate(cells)]
        result = read(write(tmp_path / "a.csv", "\n".join([f"image_id,reader_label,{header}", *rows])))
        return [look.label for look in result.looks] + [event.get("label") for _, event in result.events[1::2]]

    assert labels("", "", 1, "", "FALSE", 0, "", "", "") == [1, 0, None]
    with pytest.raises(UserError, match="`reader_label` is both 0 and 1"):
        labels(0, "", 1)
    with pytest.raises(UserError, match=r"line 3: .* must be 0, 1 or empty"):
        labels("", "maybe")


def test_the_corner_means_lost_gaze(tmp_path):
    path = table(tmp_path / "a.csv", "t_ms,x_px,y_px", [(0, 0, 0), (10, -1, -1), (20, 0, 500)])
    assert np.isnan(read(path).eyes_px[:, 0, 0]).tolist() == [True, True, False]
    (look,) = read(table(tmp_path / "a.csv", "image_id,x,y,duration_s", [("a", 0, 0, 1), ("a", 0, 0.5, 1)])).looks
    assert_array_equal(look.y, [np.nan, 0.5])


def test_two_looks_whose_times_overlap_are_two_readings(tmp_path):
    rows = [(image, 0.5, 0.5, start, 0.3) for image in "aba" for start in (0, 0.35, 0.7)]
    looks = read(table(tmp_path / "a.csv", "image_id,x,y,start_s,duration_s", rows)).looks
    assert [(look.image_id, len(look.x)) for look in looks] == [("a", 3), ("b", 3), ("a", 3)]
