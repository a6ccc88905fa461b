import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.images import open_image
from nodes.simulation.phantom import phantom, write_dicom


@given(st.sampled_from(["cxr", "mets"]), st.integers(0, 2**32))
def test_the_mask_marks_where_the_image_differs_from_its_normal_twin(preset, seed):
    normal, abnormal = (phantom(preset, np.random.default_rng(seed), abnormal=flag) for flag in (False, True))
    brighter = abnormal.pixels.astype(int) - normal.pixels
    assert not normal.lesion.any()
    assert brighter[abnormal.lesion].mean() > 50
    assert abs(brighter[~abnormal.lesion].mean()) < 1
    assert abnormal.tissue[abnormal.lesion].mean() > 0.7


@pytest.mark.parametrize("preset", ["cxr", "mets"])
def test_dicom_keeps_the_pixels_and_says_simulated(tmp_path, preset):
    pixels = phantom(preset, np.random.default_rng(0), abnormal=True).pixels
    write_dicom(tmp_path / "a.dcm", pixels)
    write_dicom(tmp_path / "b.dcm", pixels)
    a, b = pydicom.dcmread(tmp_path / "a.dcm"), pydicom.dcmread(tmp_path / "b.dcm")
    assert np.array_equal(a.pixel_array, pixels)
    assert a.PatientName == a.SeriesDescription == a.ImageType[2] == "SIMULATED"
    assert len({a.SOPInstanceUID, a.SeriesInstanceUID, b.SOPInstanceUID}) == 3
    assert np.corrcoef(open_image(tmp_path / "a.dcm").pixels().ravel(), pixels.ravel())[0, 1] > 0.99
