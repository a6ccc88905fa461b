"""Screens with targets to look at: Tobii's calibration, validation for any tracker, and the drift check."""

import itertools
import random

import numpy as np
from pylsl import local_clock

from engine import events
from engine.errors import UserError
from engine.stage import NO_DRIFT
from nodes.sources.tobii import Tobii
from nodes.sources.tobii_client import ATTRIBUTION, Bridge
from nodes.validation import Rows, Validation, mean, measure_target, seen_eyes
from nodes.viewer.scene import BAD, GOOD, WARN, Card, Scene
from nodes.viewer.station import Station

CALIBRATION = [(x, y) for x in (0.1, 0.5, 0.9) for y in (0.1, 0.5, 0.9)]  # 0-1 of the screen
# Other places than those, where a calibration is at its best.
VALIDATION = [*itertools.product((0.2, 0.8), (0.15, 0.5, 0.85)), (0.5, 0.15), (0.5, 0.4), (0.5, 0.85)]
MIN_DRIFT_DEG = 0.5  # less cannot be told from the error of one measurement
MAX_DRIFT_DEG = 3.0  # more is no drift: the reader looked elsewhere, or the calibration is gone
UNSEEN = "Your eyes were not seen", "Check your position in front of the tracker."


class _Cancelled(Exception):
    pass


def calibrate(station: Station) -> None:
    """Calibrate a Tobii tracker, then validate any tracker. The engine stores the validation."""
    link = station.link
    source = link.header.graph.build(link.source)
    tobii = source if isinstance(source, Tobii) else None
    text = "Sit as you will when reading. Look at the centre of each dot until it moves on. Esc stops."
    keys = [("Enter", "Check the accuracy"), ("Esc", "Back")]
    if tobii:
        keys[:1] = ("Enter", "Calibrate, then check the accuracy"), ("V", "Only check the accuracy")
    card = Card("Calibration" if tobii else "Accuracy check", f"{text}\n{ATTRIBUTION}" if tobii else text, keys)
    if (key := station.ask(card)) == "esc":
        return
    try:
        while True:
            if tobii and key != "v":
                _calibrate_tobii(station, tobii)
            if link.drift != NO_DRIFT:  # it was the old calibration's
                station.show(Scene(), NO_DRIFT)
            if (key := _report(station, _measure(station, VALIDATION), bool(tobii))) == "enter":
                return
    except _Cancelled:
        return
    except UserError as error:
        station.say(str(error))
        station.ask(Card("Not calibrated", str(error), [("Enter", "Go on")], BAD))


def check_drift(station: Station) -> None:
    link = station.link
    while True:
        try:
            [eyes] = _measure(station, [(0.5, 0.5)])
        except _Cancelled:
            return
        keys = [("R", "Check again"), ("C", "Calibrate"), ("Esc", "Go on without a change")]
        if not (seen := [eye for eye in eyes if eye["data_loss"] <= 0.5]):
            card = Card(*UNSEEN, keys, BAD)
        else:
            target_px, error_px, error_deg = _point(seen, "target"), _point(seen, "offset"), mean(seen, "offset_deg")
            left_px = target_px + error_px - complex(link.drift.x_px, link.drift.y_px)
            left_deg = float(link.screen.angle_deg(*(np.array([p.real, p.imag]) for p in (left_px, target_px))))
            if left_deg < MIN_DRIFT_DEG:
                return
            title = f"Gaze is off by {left_deg:.1f}°"
            if error_deg > MAX_DRIFT_DEG:
                card = Card(title, "That is too much to correct. If you looked at the dot, calibrate.", keys, BAD)
            else:
                text = "A correction shifts gaze from now on. The raw gaze is kept."
                card = Card(title, text, [("Enter", "Correct it"), *keys], WARN)
        key = station.ask(card)
        if key == "enter":
            station.show(Scene(), events.Drift(round(error_px.real, 1), round(error_px.imag, 1)))
            station.say(f"Drift of {error_deg:.1f}° is corrected from now on.")
        elif key == "c":
            calibrate(station)
        if key != "r":
            return


def _calibrate_tobii(station: Station, tobii: Tobii) -> None:
    """Through a second bridge: the calibration lies in the tracker, so the recording one goes on undisturbed."""
    header, pool, busy = station.link.header, station.pool, Scene(card=Card("One moment"))
    with Bridge(tobii.interpreter(header.graph.folder), station.say) as bridge:
        station.wait(pool.submit(bridge.connect, f"{header.session_id}-calibration", tobii.tracker), busy)
        station.wait(pool.submit(bridge.enter))
        for place in random.sample(CALIBRATION, len(CALIBRATION)):
            for _ in range(2):
                _approach(station, place)
                if station.wait(pool.submit(bridge.collect, *place)):
                    break
            else:
                raise UserError("The tracker did not see your eyes at a dot. Check your position, and try again.")
        if not station.wait(pool.submit(bridge.apply), busy):
            raise UserError("The tracker found too little gaze to calibrate. Check your position, and try again.")
        station.wait(pool.submit(bridge.leave))  # as closing the bridge does, after an error
        station.wait(pool.submit(bridge.close))
    station.say("The tracker has a new calibration.")


def _approach(station: Station, place: tuple[float, float]) -> complex:
    """A dot that shrinks, which draws the eye to its centre."""
    width, height = station.link.screen.size_px
    at_px, began_s = complex(round(place[0] * width), round(place[1] * height)), local_clock()
    while (share := (local_clock() - began_s) / station.settings.target_s) < 1:
        station.show(Scene(target=(at_px, (1 - share) ** 2)))
        if station.step().name == "esc":
            raise _Cancelled
    station.show(Scene(target=(at_px, 0)))
    return at_px


def _measure(station: Station, places: list[tuple[float, float]]) -> list[Rows]:
    """For each target, the rows that the validation node makes of it."""
    link, spans = station.link, []
    try:
        for number, place in enumerate(random.sample(places, len(places)), 1):
            at_px = _approach(station, place)
            link.send(start_s := local_clock(), events.TargetOn(at_px.real, at_px.imag))
            while local_clock() < start_s + station.settings.target_s:
                if station.step().name == "esc":
                    raise _Cancelled
            link.send(end_s := local_clock(), events.TargetOff(number == len(places) or None))
            spans.append(((at_px.real, at_px.imag), (start_s, end_s)))
    finally:
        if len(spans) < len(places):  # or the next round's targets would be added to these
            link.send(local_clock(), events.TargetOff(True))
    station.catch_up()
    return [measure_target(link.gaze, at_px, span_s, link.screen) for at_px, span_s in spans]


def _point(eyes: Rows, name: str) -> complex:
    return complex(mean(eyes, f"{name}_x_px"), mean(eyes, f"{name}_y_px"))


def _report(station: Station, targets: list[Rows], can_calibrate: bool) -> str:
    graph, rows = station.link.header.graph, [row for eyes in targets for row in eyes]
    node = next(
        (node for node in map(graph.build, graph.with_role("validation")) if isinstance(node, Validation)), None
    )
    (title, text), poor = UNSEEN, (node or Validation()).is_poor(rows)
    if by_eye := seen_eyes(rows):
        seen = [row for own in by_eye.values() for row in own]
        offset, rms, sd, loss = (mean(seen, key) for key in ("offset_deg", "rms_s2s_deg", "sd_deg", "data_loss"))
        each = "".join(f"{eye} eye {mean(own, 'offset_deg'):.2f}°, " for eye, own in by_eye.items() if eye != "single")
        title = "Calibrate the tracker again" if poor else "Good enough to read"
        text = (
            f"Accuracy {offset:.2f}° ({each}worst dot {max(row['offset_deg'] or 0 for row in seen):.2f}°)\n"
            f"Precision {rms:.2f}° RMS, {sd:.2f}° SD. Data loss {loss:.0%}"
        )
    text += "\nNot stored: the graph has no validation node." * (node is None)
    station.say(". ".join([*(line.rstrip(".") for line in text.splitlines()), f"{title}."]))
    keys = [("Enter", "Done"), ("V", "Check again"), *[("C", "Calibrate again")] * can_calibrate]
    errors = [(_point(eyes, "target"), _point(eyes, "offset")) for eyes in targets]
    return station.ask(Card(title, text, keys, BAD if poor else GOOD), Scene(errors=errors))
