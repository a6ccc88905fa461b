"""From sightings to events, and through the engine to rows. All gaze is simulated."""

import numpy as np
import pytest

from engine import Event, events
from engine.corrections import counted_cases, counted_readings
from engine.messages import Tick
from nodes.follow.library import Listed
from nodes.follow.recogniser import Sighting
from nodes.follow.regions import Box, Region
from nodes.follow.teller import Teller
from tests.helpers import image_on
from tests.recorded import columns, gaze, off, record


def seen(name, left=0, exam="", patient="", covers=()):
    to_image = np.array([[1.0, 0, -left], [0, 1, 0]])
    return Sighting(
        Listed(name, (900, 900), 1, exam, patient), 0, to_image, Region(Box(left, 0, left + 900, 900), covers)
    )


@pytest.fixture
def follow(tmp_path):
    def follow(*screens, look=(450, 450)):
        """Each screen is its seconds and its sightings. Gives the cases and readings that count, with their dwell."""
        teller, told, t_s = Teller("R1", 1), [], 0.0
        for seconds, *sightings in screens:
            told += teller.tell(t_s - 0.005, sightings) + teller.idle((t_s := t_s + seconds) - 0.006)
        sent = [Event(at_s, events.to_json(event)) for at_s, event in told + teller.stop(t_s - 0.005)]
        study = record(tmp_path / "study", [*sent, gaze([(*look, t_s)])], detector="idt")
        cases = [
            (row["case_id"], round(row["time_spent_s"], 1), row["flags"]) for row in counted_cases(study).to_pylist()
        ]
        return cases, [(row["image_id"], round(row["time_spent_s"], 1)) for row in counted_readings(study).to_pylist()]

    return follow


def test_a_flicker_a_glance_at_the_report_and_going_back_make_no_second_case(follow, tmp_path):
    a, b = seen("a"), seen("b")
    cases, _ = follow((2, a), (0.2,), (2, a), (1.5,), (1, a), (1, b), (1, a))
    assert cases == [("b", 1, []), ("a", 6, [])]
    assert columns(tmp_path / "study", "cases", "end_s", "unplaced_s")[0] == (4.195, 0.2)


def test_much_time_that_is_not_placed_flags_the_case(follow):
    assert follow((1, seen("a")), (3,), (1, seen("a")))[0] == [("a", 2, ["unplaced"])]


def test_an_exam_is_one_case_in_turn_or_side_by_side_and_with_its_prior(follow):
    pa, lateral, prior = seen("pa", 0, "now", "p"), seen("lateral", 0, "now", "p"), seen("old", 960, "then", "p")
    cases, readings = follow((1, pa), (1, lateral), (1, pa, prior), (1, pa), (1, seen("next", 0, "other", "q")))
    assert cases == [("now", 4, []), ("other", 1, [])]
    assert readings == [("pa", 3), ("lateral", 1), ("old", 0), ("next", 1)]


def test_images_that_do_not_belong_together_are_cases_of_their_own(follow):
    a, b, c = seen("a"), seen("b", 960), seen("c", 960)
    assert sorted(follow((1, a), (1, a, b), (1, a, c))[0]) == [("a", 3, []), ("b", 0, []), ("c", 0, [])]


def test_gaze_on_a_covered_part_earns_no_dwell(follow):
    assert follow((1, seen("a")), (1, seen("a", covers=(Box(400, 400, 600, 600),))), (1, seen("a")))[0] == [
        ("a", 2, [])
    ]


@pytest.mark.parametrize(("asked", "dwell_s"), [(True, [1, 3]), (False, [3.6, 0.4])])
def test_gaze_waits_for_a_viewer_that_says_it_is_late(tmp_path, asked, dwell_s):
    waiting = [Event.of(0.995, "wait")] * asked
    late = [image_on(0.995, "b"), Event.of(4, "wait", over=True), off(3.995)]
    messages = [image_on(-0.005, "a"), *waiting, gaze([(900, 500, 4.5)]), Tick(3.595), *late]
    rows = columns(record(tmp_path / "study", messages, detector="idt"), "readings", "time_spent_s", "flags")
    assert [(round(seconds, 1), not flags) for seconds, flags in rows] == [(each, asked) for each in dwell_s]
