"""The `ivt` node against Tobii's own labels. bench/tobii_ivt.py prints the figures."""

from pathlib import Path
from typing import Any

import numpy as np

import engine
from engine.files import open_recording
from engine.files.table import table_with
from engine.messages import Gaze

# Pro Lab's "Tobii I-VT (Fixation)" filter, which the export names.
TOBII = {
    "use": "ivt",
    "threshold_deg_s": 30,
    "window_s": 0.02,
    "median": True,
    "merge_s": 0.075,
    "merge_deg": 0.5,
    "min_duration_s": 0.06,
}


def tobii_labels(path: Path) -> np.ndarray:
    """For each sample: Tobii's fixation number, and that fixation's x and y. All NaN outside fixations."""
    columns = ["eye_movement_type_index", "fixation_point_x_dacs_px", "fixation_point_y_dacs_px"]
    parts = []
    for chunk in table_with(path, "sensor").chunks(["sensor", "eye_movement_type", *columns]):
        chunk = chunk.where(chunk.matches("sensor", "eye tracker"))
        parts.append(np.stack([chunk.numbers(column) for column in columns], axis=1))
        parts[-1][~chunk.matches("eye_movement_type", "fixation")] = np.nan
    return np.concatenate(parts)


def compare(data: Path, detector: dict[str, Any] = TOBII) -> dict[str, float]:
    path = data / "recordings" / "tobii_prolab" / "export_300hz.tsv"
    recording, labels = open_recording(path), tobii_labels(path)
    gaze = [message for message in recording.messages if isinstance(message, Gaze)]
    t_s, eyes_px = np.concatenate([g.t_s for g in gaze]), np.concatenate([g.eyes_px for g in gaze])
    found = engine.analyze(t_s, eyes_px[..., 0], eyes_px[..., 1], recording.screen, detector=detector)
    ours, theirs = np.zeros(len(t_s), bool), ~np.isnan(labels[:, 0])
    distances_px = []
    for row in found.fixations.to_pylist():
        inside = (t_s >= row["start_s"]) & (t_s <= row["end_s"])
        ours |= inside
        if (inside & theirs).any():
            offset_px = np.median(labels[inside & theirs, 1:], axis=0) - (
                row["x_screen_px"],
                row["y_screen_px"],
            )
            distances_px.append(np.hypot(*offset_px))
    agreement = np.mean(ours == theirs)
    chance = ours.mean() * theirs.mean() + (1 - ours.mean()) * (1 - theirs.mean())
    return {
        "samples": len(t_s),
        "agreement, %": 100 * agreement,
        "agreement of calling all a fixation, %": 100 * theirs.mean(),
        "Cohen's kappa": (agreement - chance) / (1 - chance),
        "fixations": found.fixations.num_rows,
        "Tobii's fixations": len(np.unique(labels[theirs, 0])),
        "median distance between centres, px": np.median(distances_px),
    }
