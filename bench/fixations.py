"""Fixation detectors against human coders and against Tobii's own filter.

Usage: python -m bench.fixations DATA [--peers PYTHON], where PYTHON has pymovements, remodnav and I2MC.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import msgspec
import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import cohen_kappa_score

from engine.screen import Screen
from models.detector import FIXATION, SCREEN, examples, fit, read_lund
from tests.coders import agreement, count_events, detect, flags, read_prolab, runs

# Name: (Hz or None for the native rate, noise in degrees, the slower clock's phase in each draw).
CONDITIONS = {"native": (None, 0, [0]), "60 Hz": (60, 0, [0]), "noisy 60 Hz": (60, 0.25, [0, 0, 0])}
WITHOUT_PEERS = {"60 Hz, six phases": (60, 0, np.arange(6) / 6), "30 Hz": (30, 0, [0])}
OURS = ("adaptive", "ivt", "idt")


def ask_peers(python, streams):
    """Run bench/fixation_peers.py on (t_s, xy_px) pairs, with no network."""
    xy_deg = [xy_px * np.degrees(SCREEN.geometry[2:]) for _, xy_px in streams]
    hz = [round((len(t_s) - 1) / np.ptp(t_s), -1) for t_s, _ in streams]
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "in.npz"), Path(folder, "out.json")
        np.savez(given, *xy_deg, hz=hz)
        script = Path(__file__).with_name("fixation_peers.py")
        subprocess.run(["unshare", "-rn", python, script, given, result], check=True)
        return json.loads(result.read_text())


def against_coders(recordings, peers):
    sets = list(examples(recordings))
    double = [one for one in recordings if one.labels.shape[1] == 2]
    held_out = {
        name: {"network": msgspec.to_builtins(fit([one for one in sets if one.participant != name]))}
        for name in {one.participant for one in double}
    }
    rng = np.random.default_rng(1)
    for condition, (hz, noise_deg, phases) in (CONDITIONS | WITHOUT_PEERS).items():
        seen = [one.degraded(hz, noise_deg, rng, phase) for phase in phases for one in double]
        found = {"adaptive": [detect(r.t_s, r.xy_px, SCREEN, held_out[r.participant]) for r in seen]}
        found |= {name: [detect(r.t_s, r.xy_px, SCREEN, name) for r in seen] for name in OURS[1:]}
        if peers and condition in CONDITIONS:
            found |= ask_peers(peers, [(one.t_s, one.xy_px) for one in seen])
        figures = {name: agreement(seen, spans) for name, spans in found.items()}
        coded = [[runs(one.labels[:, coder] == FIXATION) for one in seen] for coder in (0, 1)]
        figures["one coder against the other"] = (agreement(seen, coded[0], [1]) + agreement(seen, coded[1], [0])) / 2
        print(f"\nLund, {condition:24} kappa  event F1  split  merged")
        for name, (kappa, f1, split, merged) in figures.items():
            print(f"{name:30} {kappa:.3f}  {f1:8.3f}  {split:4.1f}%  {merged:5.1f}%", flush=True)


def against_tobii(data, picture):
    t_s, xy_px, true = read_prolab(data / "recordings/tobii_prolab/export_300hz.tsv")
    theirs = flags(true, len(t_s))
    print(f"\nTobii Pro Lab, {len(true)} fixations: found  matched  split  merged  kappa  dwell")
    detected = {name: detect(t_s, xy_px, Screen((1920, 1080), (528, 297), 563), name) for name in OURS}
    for name, spans in detected.items():
        (found, _, matched, split, merged), ours = count_events(spans, true), flags(spans, len(t_s))
        kappa, dwell = cohen_kappa_score(ours, theirs), ours.sum() / theirs.sum()
        print(f"{name:28} {found:5} {matched:8} {split:6} {merged:7}  {kappa:.3f}  {dwell:5.0%}")
    if picture:
        plot(t_s - t_s[0], xy_px, {"Tobii": true, "adaptive": detected["adaptive"]}, picture)


def plot(t_s, xy_px, spans, path):
    figure = Figure((10, 5), layout="constrained")
    for axes, start_s in zip(figure.subplots(2), (0, 12.4), strict=True):
        axes.plot(t_s, xy_px, linewidth=0.9, label=["x", "y"])
        for y, (name, found) in zip((230, 130), spans.items(), strict=True):
            axes.hlines(np.full(len(found), y), *t_s[found].T, colors=["0.2", "0.65"], linewidth=6)
            axes.text(1.005, y, name, va="center", transform=axes.get_yaxis_transform())
        axes.set(xlim=(start_s, start_s + 3), ylim=(50, 1250), ylabel="Screen px")
    axes.set_xlabel("Seconds")
    axes.legend(loc="center left")
    figure.savefig(path, dpi=90)


def steps(rates_hz=(30, 60, 120, 300, 1200)):
    """Simulated gaze that jumps by 2 degrees or more every 0.4 s, in white noise."""
    rng, px_per_deg = np.random.default_rng(2), SCREEN.px_per_deg
    turns = rng.uniform(0, 2 * np.pi, 100)
    jumps_px = rng.uniform(2, 10, (100, 1)) * px_per_deg * np.column_stack([np.cos(turns), np.sin(turns)])
    points_px = np.cumsum(jumps_px, axis=0) % SCREEN.size_px
    print("\nSimulated steps, ms of dwell lost at each" + "".join(f"{hz:6} Hz" for hz in rates_hz))
    for noise_deg in 0, 0.05, 0.1, 0.25:
        lost_ms = []
        for hz in rates_hz:
            xy_px = np.repeat(points_px, round(0.4 * hz), axis=0)
            xy_px += rng.normal(0, noise_deg * px_per_deg, xy_px.shape)
            kept = flags(detect(np.arange(len(xy_px)) / hz, xy_px, SCREEN, "adaptive"), len(xy_px))
            lost_ms.append(1000 * np.sum(~kept) / hz / (len(points_px) - 1))
        print(f"{f'noise {noise_deg}°':41}" + "".join(f"{ms:9.0f}" for ms in lost_ms))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--picture", type=Path, help="where to draw the Tobii recording")
    options = parser.parse_args()
    recordings = read_lund(options.data)
    against_coders(recordings, options.peers)
    against_tobii(options.data, options.picture)
    steps()


if __name__ == "__main__":
    main()
