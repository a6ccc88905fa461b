"""The whole analysis against a plain, slow model of where gaze fell. All gaze is simulated."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine import Event, read_table
from engine.messages import Tick
from tests.helpers import image_on
from tests.recorded import columns, gaze, off, record

RATE_HZ, STEP_S = 200, 0.25  # the eye rests for whole steps. Cases and pauses begin and end with a step


def script(rng, steps):
    """Random scrolling, zooming, panes, pauses, marks, answers and restarts; and what is on screen at each sample."""
    events, screens, said, panes, paused, case = [], [], [], {}, False, 0

    def show(t_s, pane):
        panes[pane] = {"image": f"i{len(events)}", "slice": 0, "left": 960 * pane, "scale": 1.0}
        keys = {"case_id": f"c{case}", "pane": pane, "slice": 0, "viewport_px": (960 * pane, 0, 960, 1080)}
        events.append(image_on(t_s, panes[pane]["image"], rect_px=(960 * pane, 0, 1000, 1000), **keys))

    for sample in range(round(steps * STEP_S * RATE_HZ)):
        t_s, roll = (sample - 0.5) / RATE_HZ, rng.random()
        if sample % (STEP_S * RATE_HZ) == 0:
            if panes and roll < 0.2:
                said.append((f"c{case}", str(rating := int(rng.integers(5)))))
                events.append(off(t_s, answers={"rating": rating}))
                panes = {}
            elif roll < 0.25:
                events.append(Event.of(t_s, "viewer_on"))
                panes = {}
            elif panes and roll < 0.4:
                events.append(Event.of(t_s, "resume" if paused else "pause"))
                paused = not paused
            elif not panes or roll < 0.55:
                case, paused = case + (not panes), False
                show(t_s, int(rng.integers(2)))
        elif panes and roll < 0.2:
            pane = panes[name := int(rng.choice(list(panes)))]
            if roll < 0.01:
                said.append((pane["image"], pane["slice"]))
                events.append(Event.of(t_s, "mark", pane=name, x_px=1, y_px=1))
            else:
                pane |= {"slice": int(rng.integers(9))} if roll < 0.15 else {"scale": rng.uniform(0.5, 1.5)}
                to_image = pane["scale"], 0, -pane["scale"] * pane["left"], 0, pane["scale"], 0
                events.append(Event.of(t_s, "view", pane=name, slice=pane["slice"], to_image=to_image))
        screens.append({} if paused else {name: dict(pane) for name, pane in panes.items()})
    return events, screens, said


@given(st.integers(0, 10**6), st.sampled_from([(0, 0), (0.25, 0), (0, 0.25)]))
def test_all_fixation_time_lands_on_the_right_pixel_and_all_that_is_said_is_stored(tmp_path_factory, seed, late_s):
    rng = np.random.default_rng(seed)
    events, screens, said = script(rng, steps := 40)
    rests = [(100 + 200 * ((4 * n + rng.integers(2)) % 9), rng.uniform(50, 1000), STEP_S) for n in range(steps)]
    samples = gaze(rests, RATE_HZ)

    expected = Counter()
    for (x_px, y_px), panes in zip(samples.eyes_px[:, 0], screens, strict=True):
        if pane := panes.get(int(x_px >= 960)):
            x, y = (x_px - pane["left"]) * pane["scale"] / 1000, y_px * pane["scale"] / 1000
            expected[pane["image"], pane["slice"], round(x, 6), round(y, 6)] += x <= 1 and y <= 1

    arrivals = [(event.t_s + late_s[1], event) for event in events]
    arrivals += [(now_s, Tick(now_s - 0.4)) for now_s in np.arange(0, 11, 0.05).tolist()]
    arrivals += [((i + 6) / RATE_HZ + late_s[0], samples.part(slice(i, i + 7))) for i in range(0, len(screens), 7)]
    messages = [message for _, message in sorted(arrivals, key=lambda arrival: arrival[0])]
    study = record(tmp_path_factory.mktemp("model") / "study", messages, detector="idt")

    found, fixations = Counter(), read_table(study, "fixations").to_pylist()
    for row in fixations:
        key = row["image_id"], row["slice"], round(row["x"], 6), round(row["y"], 6)
        found[key] += round(row["duration_s"] * RATE_HZ) * row["on_image"]
    assert +found == +expected
    assert sum(row["duration_s"] for row in fixations) == pytest.approx(sum(map(bool, screens)) / RATE_HZ)
    for table in "readings", "cases":
        assert sum(read_table(study, table)["time_spent_s"].to_pylist()) == pytest.approx(expected.total() / RATE_HZ)
    stored = columns(study, "answers", "case_id", "value") + columns(study, "marks", "image_id", "slice")
    assert Counter(stored) == Counter(said)
