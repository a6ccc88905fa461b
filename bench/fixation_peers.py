"""Other packages' fixation detectors, for bench/fixations.py. Runs in their environment, not in ours.

Usage: fixation_peers.py IN.npz OUT.json. Each detector gives the (first, last) sample of every fixation.
"""

import json
import logging
import sys
import warnings
from functools import partial
from pathlib import Path

import I2MC
import numpy as np
import pymovements
import remodnav
from pymovements.transforms.numpy import pos2vel


def pymovements_ivt(xy_deg, hz, method, threshold):
    velocity = pos2vel(xy_deg, sampling_rate=hz, method=method)
    events = pymovements.events.ivt(velocity, minimum_duration=round(0.04 * hz), velocity_threshold=threshold)
    return events.frame.select("onset", "offset").rows()


def pymovements_idt(xy_deg, hz):
    return pymovements.events.idt(xy_deg, minimum_duration=round(0.1 * hz)).frame.select("onset", "offset").rows()


def remodnav_with_pursuit(xy_deg, hz):
    classifier = remodnav.EyegazeClassifier(px2deg=1, sampling_rate=hz)
    smoothing = max(int(0.019 * hz) | 1, 3)  # its default length, as the odd count that it requires
    data = classifier.preproc(np.rec.fromarrays(xy_deg.T.copy(), names="x,y"), savgol_length=(smoothing + 0.5) / hz)
    spans = []
    for event in sorted(classifier(data), key=lambda event: event["start_time"]):
        if event["label"] in ("FIXA", "PURS"):
            first, last = round(event["start_time"] * hz), round(event["end_time"] * hz) - 1
            touches = spans and first <= spans[-1][1] + 2  # one rest that it cut into fixation and pursuit
            spans.append((spans.pop()[0] if touches else first, last))
    return spans


def i2mc(xy_deg, hz):
    x_px, y_px = np.nan_to_num(xy_deg * 31, nan=-1e4).T  # its distances are in pixels, about 31 to a degree
    options = {"xres": 1024, "yres": 768, "freq": hz, "missingx": -1e4, "missingy": -1e4}
    if hz < 125:  # too few samples for its default filter and downsampling
        options |= {"downsampFilter": False, "downsamples": [2]}
    gaze = {"time": np.arange(len(x_px)) * 1000 / hz, "L_X": x_px, "L_Y": y_px}
    np.random.seed(0)  # its k-means starts at random
    found = I2MC.I2MC(gaze, options, logging=False)[0]
    return list(zip(found["start"], found["end"], strict=True)) if found else []


PEERS = {
    **{
        f"pymovements I-VT {method} {threshold}": partial(pymovements_ivt, method=method, threshold=threshold)
        for method in ("smooth", "neighbors", "preceding")
        for threshold in (20, 30)
    },
    "pymovements I-DT": pymovements_idt,
    "REMoDNaV": remodnav_with_pursuit,
    "I2MC": i2mc,
}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable()
    given = np.load(sys.argv[1])
    cases = [(given[f"arr_{i}"], int(hz)) for i, hz in enumerate(given["hz"])]
    result = {name: [peer(*case) for case in cases] for name, peer in PEERS.items()}
    Path(sys.argv[2]).write_text(json.dumps(result, default=int))
