"""The page in a real browser, on `engine run`."""

import os

import PIL.Image
import psutil
import pylsl
import pytest
from playwright.sync_api import expect

from engine.messages import Event
from tests.browser import browser, page  # noqa: F401
from tests.helpers import Running, Tracker, image_on
from tests.nodes.viewer.rig import Eye, Recorded, small_graph

pytestmark = pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
MARKUP = "<b>x<b>"
LABELS = "features", "quality", "label"
# The colour of the stage at a point of a square image.
COLOUR = """([x, y]) => {
  const stage = document.getElementById("stage"), side = Math.min(stage.width, stage.height);
  const at = [stage.width / 2 + (x - 0.5) * side, stage.height / 2 + (y - 0.5) * side];
  return [...stage.getContext("2d").getImageData(...at, 1, 1).data].slice(0, 3);
}"""


class Reader(Eye):
    def __init__(self):
        super().__init__(sends_events=True)

    def tell(self, event, **keys):
        now_s = pylsl.local_clock()
        self.send(image_on(now_s, **keys) if event == "image_on" else Event.of(now_s, event, **keys))


def wait_for_colour(page, point, condition):  # noqa: F811
    page.wait_for_function(f"(point) => (([r, g, b]) => {condition})(({COLOUR})(point))", arg=point)


def test_a_session_from_blind_to_its_end(tmp_path, page):  # noqa: F811
    PIL.Image.new("L", (1000, 1000), 100).save(tmp_path / f"{MARKUP}.png")
    with Reader() as reader:
        reader.rest((650, 290))
        graph = small_graph(
            tmp_path, also=(*LABELS, "mask", "monitor"), source=reader.source, label={"min_readings": 1}
        )
        with Running(graph, "--images", tmp_path) as run:
            address = run.wait_for("Monitor:").split()[-1]
            run.wait_for("ready")
            page.goto(address)
            expect(page.locator("#link")).to_have_text("Recording")
            expect(page.locator("#quality")).to_contain_text("100 Hz")

            reader.tell("image_on", image_id=MARKUP, reader_id=MARKUP)
            expect(page.locator("#title")).to_have_text(f"{MARKUP}read by {MARKUP}")
            wait_for_colour(page, (0.9, 0.1), "r === 100 && b === 100")  # the image
            wait_for_colour(page, (0.26, 0.26), "b > r + 20")  # live gaze
            for at_px, seconds in ((650, 290), 1), ((700, 290), 0.3), ((1150, 790), 0):
                reader.rest(at_px, seconds)
            wait_for_colour(page, (0.23, 0.28), "r > b + 20")  # dwell
            reader.tell("image_off", label=1)
            reader.tell("image_on", image_id=MARKUP, reader_id=MARKUP)
            reader.rest((1150, 790), 0.5)
            reader.tell("image_off", label=1)
            expect(page.locator("#list .pill")).to_have_text(["hidden", "hidden"])
            expect(page.locator("#nodes tr", has_text="label")).to_contain_text(".")
            assert "Reader said" not in page.content().partition("<script")[0]
            assert not page.locator("main b").count()

            page.click("#reveal")
            expect(page.locator("#verdict")).to_contain_text("p(abnormal)")
            expect(page.locator("#verdict")).to_contain_text("% of the image")
            page.locator("#list button").last.click()
            expect(page.locator("#phase")).to_have_text("Replay")
            page.uncheck("[name=heat]")
            page.uncheck("[name=path]")
            page.fill("#seek", "1")
            wait_for_colour(page, (0.25, 0.25), "g > r + 8 && g > b")  # the mask
            page.uncheck("[name=mask]")
            page.fill("#seek", "0.3")
            wait_for_colour(page, (0.26, 0.26), "b > r + 20")  # the gaze, where it was then
            page.click("#back")
            page.click("#reveal")
            expect(page.locator("#list .pill")).to_have_text(["hidden", "hidden"])

            reader.tell("target_on", x_px=1000, y_px=790)
            expect(page.locator("#phase")).to_have_text("Validation")
            reader.rest((1150, 790), 0.3)
            reader.tell("target_off")
            expect(page.locator("#alarms")).to_contain_text("Drift: gaze was 3.")
            reader.rest(None)
            expect(page.locator("#alarms")).to_contain_text("Tracker lost")
            assert run.stop() == 0
    expect(page.locator("#link")).not_to_have_text("Recording")
    assert all(asked.startswith(address.partition("?")[0]) for asked in page.asked)
    assert ("weak label hidden" in run.output, "normal" in run.output) == (True, False)
    assert run.output.count("ready") == 1


def test_revealing_on_the_terminal_and_losing_the_monitor(tmp_path, page):  # noqa: F811
    with Reader() as reader, Running(small_graph(tmp_path, also=(*LABELS, "monitor"), source=reader.source)) as run:
        address = run.wait_for("Monitor:").split()[-1]
        run.wait_for("ready")
        page.goto(address)
        page.on("dialog", lambda dialog: dialog.accept())
        page.click("#reveal")
        page.click("#reveal-all")
        expect(page.locator("#blinding")).to_be_hidden()
        reader.tell("image_on")
        expect(page.locator("#note")).to_contain_text("--images")
        reader.tell("image_off")
        assert "weak label withheld" in run.wait_for("reading 1")
        next(child for child in psutil.Process(run.process.pid).children() if "monitor" in child.cmdline()).kill()
        expect(page.locator("#alarms")).to_contain_text("No connection")
        reader.tell("image_on")
        reader.tell("image_off")
        run.wait_for("reading 2")


def test_a_simulated_session_is_marked_and_can_be_replayed_after_its_end(tmp_path, page):  # noqa: F811
    grey = (0.02, 0.02), "r === b"  # without an image, the stage is bluish
    with Running(
        small_graph(tmp_path, "simulated", (*LABELS, "monitor"), source={"readings": 5000, "speed": 4})
    ) as run:
        page.goto(run.wait_for("Monitor:").split()[-1])
        expect(page.locator("#origin")).to_have_text("SIMULATED DATA")
        page.locator("#list button").last.click()
        expect(page.locator("#phase")).to_have_text("Replay")
        wait_for_colour(page, *grey)
        page.keyboard.press("Escape")
        expect(page.locator("#blinding")).to_be_hidden()
        assert run.stop() == 0
    page.locator("#list button").last.click()
    expect(page.locator("#phase")).to_have_text("Replay")
    wait_for_colour(page, *grey)
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_a_session_can_start_revealed(tmp_path):
    tracker = Tracker()
    with Running(small_graph(tmp_path, also=LABELS, source=tracker.source), "--reveal") as run:
        run.wait_for("ready")
        tracker.send(image_on(pylsl.local_clock()))
        Recorded(tmp_path / "study").next("image_on")
        assert run.stop() == 0
    assert ("0 abnormal" in run.output, "hidden" in run.output) == (True, False)
