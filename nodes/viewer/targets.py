"""Screens with targets to look at: Tobii's calibration, validation for any tracker, and the drift check."""

import dataclasses
import itertools
import random
from statistics import fmean
from typing import NamedTuple

import numpy as np
from pylsl import local_clock

from engine import events
from engine.errors import UserError
from nodes.sources.tobii import Tobii
from nodes.sources.tobii_client import ATTRIBUTION, Bridge
from nodes.validation import Validation, measure
from nodes.viewer.scene import BAD, GOOD, WARN, Card, Scene
from nodes.viewer.station import Station

CALIBRATION = [(x, y) for x in (0.1, 0.5, 0.9) for y in (0.1, 0.5, 0.9)]  # 0-1 of the screen
# Other places than those, where a calibration is at its best.
VALIDATION = [*itertools.product((0.2, 0.8), (0.15, 0.5, 0.85)), (0.5, 0.15), (0.5, 0.4), (0.5, 0.85)]
LATE_S = 0.3  # gaze may take this long to reach the journal
MIN_DRIFT_DEG = 0.5  # less cannot be told from the error of one measurement
MAX_DRIFT_DEG = 3.0  # more is no drift: the reader looked elsewhere, or the calibration is gone
NO_DRIFT = events.Drift(0, 0)


class Result(NamedTuple):
    """Of one target: means over the eyes that were seen."""

    target_px: complex
    gaze_px: complex | None = None
    offset_deg: float = np.nan
    rms_s2s_deg: float = np.nan
    sd_deg: float = np.nan
    data_loss: float = 1.0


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
            [result] = _measure(station, [(0.5, 0.5)])
        except _Cancelled:
            return
        keys = [("R", "Check again"), ("C", "Calibrate"), ("Esc", "Go on without a change")]
        if result.gaze_px is None or result.data_loss > 0.5:
            card = Card("Your eyes were not seen", "Check your position in front of the tracker.", keys, BAD)
        else:
            error_px = result.gaze_px - result.target_px
            left_px = result.gaze_px - complex(link.drift.x_px, link.drift.y_px)
            left_deg = float(link.screen.angle_deg(*(np.array([p.real, p.imag]) for p in (left_px, result.target_px))))
            if left_deg < MIN_DRIFT_DEG:
                return
            title = f"Gaze is off by {left_deg:.1f}°"
            if result.offset_deg > MAX_DRIFT_DEG:
                card = Card(title, "That is too much to correct. If you looked at the dot, calibrate.", keys, BAD)
            else:
                text = "A correction shifts gaze from now on. The raw gaze is kept."
                card = Card(title, text, [("Enter", "Correct it"), *keys], WARN)
        key = station.ask(card)
        if key == "enter":
            station.show(Scene(), events.Drift(round(error_px.real, 1), round(error_px.imag, 1)))
            station.say(f"Drift of {result.offset_deg:.1f}° is corrected from now on.")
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


def _measure(station: Station, places: list[tuple[float, float]]) -> list[Result]:
    link, spans = station.link, []
    for number, place in enumerate(random.sample(places, len(places)), 1):
        at_px = _approach(station, place)
        link.send(start_s := local_clock(), events.TargetOn(at_px.real, at_px.imag))
        try:
            while local_clock() < start_s + station.settings.target_s:
                if station.step().name == "esc":
                    raise _Cancelled
        finally:
            link.send(end_s := local_clock(), events.TargetOff(number == len(places) or None))
        spans.append((at_px, start_s, end_s))
    station.flush()
    station.rest(LATE_S)
    chunks = [gaze for gaze in link.gaze if gaze.eyes_px.shape[1] == link.gaze[-1].eyes_px.shape[1]]
    if not chunks:
        return [Result(at_px) for at_px, _, _ in spans]
    t_s, order = np.unique(np.concatenate([gaze.t_s for gaze in chunks]), return_index=True)
    eyes_px, results = np.concatenate([gaze.eyes_px for gaze in chunks])[order], []
    for at_px, start_s, end_s in spans:
        shown = (start_s <= t_s) & (t_s < end_s)
        eyes = [
            measure(t_s[shown], gaze_px, (at_px.real, at_px.imag), (start_s, end_s), link.screen)
            for gaze_px in eyes_px[shown].swapaxes(0, 1)
        ]
        if seen := [eye for eye in eyes if eye["rms_s2s_deg"] is not None]:
            x_px, y_px, *rest = (
                fmean(eye[key] or 0 for eye in seen) for key in ("offset_x_px", "offset_y_px", *Result._fields[2:])
            )
            results.append(Result(at_px, at_px + complex(x_px, y_px), *rest))
        else:
            results.append(Result(at_px))
    return results


def _report(station: Station, results: list[Result], can_calibrate: bool) -> str:
    graph = station.link.header.graph
    limits = next((node for node in map(graph.build, graph.using("validation")) if isinstance(node, Validation)), None)
    keys = [("Enter", "Done"), ("V", "Check again"), *[("C", "Calibrate again")] * can_calibrate]
    card = Card("Your eyes were not seen", "Check your position in front of the tracker.", keys, BAD)
    if seen := [result for result in results if result.gaze_px is not None]:
        offset, rms, sd = np.mean([result[2:5] for result in seen], axis=0)
        loss, bound = fmean(result.data_loss for result in results), limits or Validation()
        good = offset <= bound.max_offset_deg and loss <= bound.max_data_loss
        text = (
            f"Accuracy {offset:.2f}° (worst dot {max(result.offset_deg for result in seen):.2f}°)\n"
            f"Precision {rms:.2f}° RMS, {sd:.2f}° SD. Data loss {loss:.0%}"
        )
        card = Card("Good enough to read" if good else "Calibrate the tracker again", text, keys, GOOD if good else BAD)
    if limits is None:
        card = dataclasses.replace(card, text=f"{card.text}\nNot stored: the graph has no validation node.")
    station.say(". ".join([*card.text.rstrip(".").splitlines(), f"{card.title}."]))
    return station.ask(card, Scene(errors=[(result.target_px, result.gaze_px) for result in results]))
