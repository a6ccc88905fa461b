from pathlib import Path
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import engine.runtime.replay
from engine import journal, wire
from engine.messages import Case, Event, Gaze, Reading, Row, Tick
from engine.node import Node
from engine.runtime import graph_file
from nodes.simulation.eye import Flaws, SimulatedEye
from tests.helpers import SCREEN, image_on


class Keep(Node):
    takes = (Reading, Case, Row)

    def start(self, run):
        self.readings, self.rows = [], []

    def process(self, message):
        (self.rows if isinstance(message, Row) else self.readings).append(wire.encode(message))
        return ()


def results(messages):
    graph = graph_file.default()
    graph.screen = SCREEN
    graph.nodes["store"].use, graph.nodes["store"].inputs = "keep", ["quality", "validation"]
    for name in "label", "corrections", "mask":
        del graph.nodes[name]
    with mock.patch.dict("nodes.BUILT_IN", keep=f"{__name__}:Keep"):
        header = journal.Header("s", "", "", "simulated", graph, {})
        kept = engine.runtime.replay.replay(header, messages, Path(), None, lambda _: None)["store"]
    return kept.readings, kept.rows


def journalled(seed, trouble):
    """As a live run writes it, with this share of holes, late input, stalls, clock steps and lost eyes."""
    rng = np.random.default_rng(seed)
    eye = SimulatedEye(SCREEN, 200, Flaws(), rng)
    while eye.t_s < 5:
        eye.saccade(rng.uniform(400, 1000, 2))
        eye.hold(rng.uniform(0.1, 0.5))
    gaze, timed = eye.record(), []
    for at in range(0, 1000, 10):
        t_s, eyes_px = gaze.t_s[at : at + 10], gaze.eyes_px[at : at + 10]
        hole, late, stall, step, lost = rng.random(5) < trouble
        if not hole:
            timed.append((t_s[-1] + 0.4 * late, Gaze(t_s - step * (at > 800), eyes_px[:, : 2 - lost])))
        timed.append((t_s[-1] + 0.001, Tick(t_s[-1] - 0.1, stalled=bool(stall))))
    for start_s in 0.2, 1.8, 3.4:
        events = image_on(start_s), Event.of(start_s + 0.5, "view", to_image=[2, 0, -900, 0, 2, -300])
        for event in *events, Event.of(start_s + 1.2, "image_off"):
            timed.append((event.t_s + rng.uniform(-0.2, 0.1 + 3 * trouble), event))
    return [message for _, message in sorted(timed, key=lambda pair: pair[0])]


@given(st.integers(0, 10**6), st.sampled_from([0, 0.03, 0.2]))
def test_joining_a_journals_gaze_changes_no_result(seed, trouble):
    messages = journalled(seed, trouble)
    with mock.patch("engine.runtime.replay.in_large_chunks", iter):
        one_by_one = results(messages)
    assert one_by_one[0] and results(messages) == one_by_one
    assert trouble or len(list(engine.runtime.replay.in_large_chunks(messages))) < len(messages) / 4
