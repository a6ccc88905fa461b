import msgspec
import numpy as np
import pytest

from engine.errors import UserError
from engine.screen import Screen
from models.detector import SCREEN, examples, fit, read_lund
from tests.coders import agreement, count_events, detect, read_prolab


def test_splits_and_merges_are_counted():
    true = [(0, 99), (110, 149), (160, 199), (210, 299)]
    found = [(0, 44), (50, 99), (110, 199), (215, 299)]
    assert count_events(found, true).tolist() == [4, 4, 1, 1, 2]


def test_a_folder_without_recordings_is_refused(tmp_path):
    with pytest.raises(UserError, match="no lund"):
        read_lund(tmp_path)


def test_a_fitted_network_agrees_with_coders_on_another_participant(data):
    recordings = read_lund(data)
    assert len(recordings) == 14 and np.isnan(recordings[-1].xy_px).any()
    network = fit(list(examples([one for one in recordings if one.participant in ("UH21", "UL23", "TL20")], 1)))
    (other,) = (one for one in recordings if one.participant == "UH29")
    found = detect(other.t_s, other.xy_px, SCREEN, {"network": msgspec.to_builtins(network)})
    assert agreement([other], [found])[0] > 0.8


def test_the_built_in_network_finds_tobiis_fixations(data):
    t_s, xy_px, true = read_prolab(data / "recordings/tobii_prolab/export_300hz.tsv")
    found = detect(t_s, xy_px, Screen((1920, 1080), (528, 297), 563), None)
    _, _, matched, split, merged = count_events(found, true)
    assert matched >= 38 and split + merged <= 4
