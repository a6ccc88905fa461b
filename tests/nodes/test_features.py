import numpy as np
import pytest

from engine.messages import FIXATION
from nodes.dwell import PRESETS, dwell_grid
from nodes.features import features


def scanpath(*rows, ids=None):
    fixations = np.zeros(len(rows), FIXATION)
    fixations["fixation_id"] = ids or range(len(rows))
    fixations["x"], fixations["y"], fixations["duration_s"] = np.reshape(rows, (-1, 3)).T
    fixations["on_image"] = fixations["x"] <= 1
    return fixations


def compute(fixations, preset="cxr"):
    return features(fixations, dwell_grid(fixations, PRESETS[preset].grid), PRESETS[preset])


# Right by 0.4, down by 0.3, back to the start by 0.5; then a look beside the image.
TRIANGLE = scanpath((0.15, 0.15, 1), (0.55, 0.15, 2), (0.55, 0.45, 4), (0.15, 0.15, 1), (1.2, 0.5, 9))


def test_every_feature_against_a_calculation_by_hand():
    back, corner = -180 + np.degrees(np.arctan(3 / 4)), np.degrees(np.arctan(4 / 3))
    assert compute(TRIANGLE) == pytest.approx(
        {
            **{"time_spent_s": 8, "max_patch_s": 4, "unique_patches": 3, "diffusivity": 6 / 8},
            **{"n_fixations": 4, "fixation_rate_hz": 0.5, "velocity_per_s": 1.2 / 8, "salient_region": 4},
            **{"duration_mean_s": 2, "duration_var_s2": 1.5, "distance_mean": 0.4, "distance_var": 0.02 / 3},
            **{"alpha_mean_deg": (90 + back) / 3, "alpha_var_deg2": np.var([0, 90, back])},
            **{"beta_mean_deg": (90 + corner) / 2, "beta_var_deg2": ((90 - corner) / 2) ** 2},
            **{"left_share": 0.25, "right_share": 0.75, "top_share": 1, "bottom_share": 0},
        }
    )


def test_the_grid_has_y_in_its_rows_and_keeps_the_far_edge():
    grid = dwell_grid(scanpath((0.9, 0.1, 1), (1.0, 1.0, 2)), 25)
    assert (grid[2, 22], grid[24, 24], grid.sum()) == (1, 2, 3)


def test_the_middle_column_belongs_to_neither_half():
    assert compute(scanpath((0.5, 0.5, 3), (0.1, 0.5, 1)))["diffusivity"] == 0.25


def test_the_mets_preset_ignores_a_weak_peak_and_uses_a_small_window():
    spread = compute(scanpath((0.05, 0.05, 1), (0.15, 0.15, 1), (0.55, 0.55, 1), (0.95, 0.95, 1)), "mets")
    assert (spread["max_patch_s"], spread["diffusivity"]) == (0, 0.5)
    assert compute(TRIANGLE, "mets")["max_patch_s"] == 4


def test_pieces_of_a_fixation_count_once():
    found = compute(scanpath((0.1, 0.5, 1), (0.3, 0.5, 1), (0.7, 0.5, 1), ids=[7, 7, 8]))
    assert (found["n_fixations"], found["distance_mean"]) == (2, pytest.approx(0.5))


def test_without_fixations_the_undefined_features_are_null():
    found = compute(scanpath())
    assert (found["time_spent_s"], found["n_fixations"]) == (0, 0)
    assert found["diffusivity"] is found["salient_region"] is found["distance_mean"] is None
