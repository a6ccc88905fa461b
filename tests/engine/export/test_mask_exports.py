"""Masks are read back with OpenCV, SimpleITK and highdicom, none of which wrote them, and with pydicom."""

import csv
import gzip
import shutil
import warnings

import cv2
import msgspec
import numpy as np
import pydicom
import pytest
from pydicom import uid

from engine.errors import UserError
from engine.images.identity import entry_for
from engine.messages import Event, Gaze
from engine.runtime.access import read_table
from nodes.simulation.phantom import phantom
from tests.dicoms import NAME, OBLIQUE, UID_ROOT, dicom, enhanced, position, save, series

with warnings.catch_warnings():
    warnings.simplefilter("ignore", DeprecationWarning)  # from SWIG
    import SimpleITK

WIDTH, HEIGHT = 21, 15  # so that a frame's bits end inside a byte
PIXELS = np.zeros((4, HEIGHT, WIDTH), np.uint16)
DEPTHS_MM = {  # by slice
    "series": [0, 2.5, 5, 7.5],
    "enhanced": [6, 0, 9, 3],
    "uneven": [0, 1, 5, 6],
    "timed": [4, 4, 4, 4],
}
STACKS = [*DEPTHS_MM, "cine"]
READ = [*((name, None) for name in ("xray", "../=photo", "normal")), *((name, [0, 1, 3]) for name in STACKS)]
READ += [("series", [2])]


@pytest.fixture(scope="module")
def source(tmp_path_factory, record):
    base = tmp_path_factory.mktemp("masks")
    images = base / "images"
    for name in "series", "uneven", "timed":
        series(images / name, PIXELS, DEPTHS_MM[name])
    save(images / "enhanced.dcm", enhanced(PIXELS, DEPTHS_MM["enhanced"]))
    save(images / "cine.dcm", dicom(PIXELS, SOPClassUID=uid.UltrasoundMultiFrameImageStorage))
    for name in "xray", "normal":
        xray = dicom(PIXELS[0], SOPClassUID=uid.ComputedRadiographyImageStorage, ImagerPixelSpacing=[0.1, 0.2])
        xray.update({"SpecificCharacterSet": "ISO_IR 100", "PatientName": f"{NAME}^Zoë"})
        save(images / f"{name}.dcm", xray)
    cv2.imwrite(images / f"{NAME}.png", PIXELS[0])
    (base / "study/private").mkdir(parents=True)
    entry = entry_for(f"{NAME}.png", [images / f"{NAME}.png"], None, "")
    (base / "study/private/pseudonyms.json").write_bytes(msgspec.json.encode({"images": {"../=photo": entry}}))

    messages, t_s = [], 0.0
    for image_id, slices in READ:
        keys = {"size_px": [WIDTH, HEIGHT], "rect_px": [400, 100, 1050, 750], "slice": slices and slices[0]}
        messages.append(Event.of(t_s, "image_on", image_id=image_id, **keys))
        for index in slices or [None]:
            gaze = Gaze(t_s + np.arange(30) / 60, np.full((30, 1, 2), 600.0))
            messages += [Event.of(t_s, "view", slice=index), gaze]
            t_s += 0.5
        messages.append(Event.of(t_s, "image_off"))
    study = record(base / "study", messages, images)
    # Noise in place of each mask shows any flip, shift or swap.
    for seed, row in enumerate(read_table(study).to_pylist()):
        noise = np.random.default_rng(seed).random((HEIGHT, WIDTH)) < 0.3 * (row["image_id"] != "normal")
        cv2.imwrite(study / row["mask_path"], noise * np.uint8(255))
    return study


@pytest.fixture(scope="module")
def exported(source, export):
    return {kind: export(source, kind, source.parent / kind) for kind in ("png", "nifti", "seg")}


def entries(source, out, image_id=None):
    """(row of masks.csv, its file, its slice, the study's mask)"""
    with (out / "masks.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if image_id in (None, row["image_id"])]
    assert rows
    masks = [cv2.imread(source / "mask_png" / f"{row['reading_id']}.png", 0) > 0 for row in rows]
    return [(row, out / row["file"], int(row["slice"] or 0), mask) for row, mask in zip(rows, masks, strict=True)]


def test_png(source, exported):
    found = entries(source, exported["png"])
    assert len(found) == len(read_table(source)) == 19
    for _, file, _, mask in found:
        assert np.array_equal(cv2.imread(file, cv2.IMREAD_UNCHANGED), mask * 255)


@pytest.mark.parametrize("image_id", DEPTHS_MM)
def test_nifti_puts_each_pixel_where_dicom_does(source, exported, image_id):
    for _, file, index, mask in entries(source, exported["nifti"], image_id):
        volume = SimpleITK.ReadImage(file)
        for (row, column), inside in np.ndenumerate(mask):
            point = position(DEPTHS_MM[image_id][index]) + np.array([0.8 * column, 0.5 * row]) @ OBLIQUE
            voxel = np.array(volume.TransformPhysicalPointToContinuousIndex(point))
            assert np.abs(voxel - voxel.round()).max() < 1e-3
            assert volume[voxel.round().astype(int).tolist()] == inside


def test_nifti_has_the_grid_that_itk_reads_from_the_series(source, exported):
    files = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(source.parent / "images/series")
    scan, found = SimpleITK.ReadImage(files), entries(source, exported["nifti"], "series")
    assert len({file for _, file, _, _ in found}) == 2  # two readings, of three slices and of one
    for _, file, _, _ in found:
        volume = SimpleITK.ReadImage(file)
        assert volume.IsSameImageGeometryAs(scan, 1e-4, 1e-4)
        assert SimpleITK.GetArrayFromImage(volume).sum() == sum(m.sum() for _, f, _, m in found if f == file)


@pytest.mark.parametrize(("image_id", "spacing"), [("xray", (0.2, 0.1)), ("../=photo", (1, 1)), ("cine", (1, 1))])
def test_nifti_without_a_place_keeps_the_pixel_grid(source, exported, image_id, spacing):
    for _, file, index, mask in entries(source, exported["nifti"], image_id):
        volume = SimpleITK.ReadImage(file)
        assert volume.GetSpacing()[:2] == pytest.approx(spacing)
        assert np.array_equal(SimpleITK.GetArrayFromImage(volume)[index], mask)


def frames(seg):
    bits = np.unpackbits(np.frombuffer(seg.PixelData, np.uint8), bitorder="little")
    pixels = bits[: seg.NumberOfFrames * HEIGHT * WIDTH].reshape(-1, seg.Rows, seg.Columns)
    return list(zip(seg.PerFrameFunctionalGroupsSequence, pixels, strict=True))


def test_seg_has_each_mask_at_its_place(source, exported):
    found = entries(source, exported["seg"])
    assert len(found) == 19
    for row, file, index, mask in found:
        seg = pydicom.dcmread(file)
        [groups] = [groups for groups, pixels in frames(seg) if np.array_equal(pixels, mask)]
        assert seg.NumberOfFrames == sum(other == file for _, other, _, _ in found)
        assert (seg.SOPClassUID, seg.PatientIdentityRemoved) == (uid.SegmentationStorage, "YES")
        if depths_mm := DEPTHS_MM.get(row["image_id"]):
            shared = seg.SharedFunctionalGroupsSequence[0]
            assert groups.PlanePositionSequence[0].ImagePositionPatient == position(depths_mm[index])
            assert shared.PlaneOrientationSequence[0].ImageOrientationPatient == OBLIQUE.ravel().tolist()
            assert shared.PixelMeasuresSequence[0].PixelSpacing == [0.5, 0.8]
    patients = {row["image_id"]: pydicom.dcmread(file).PatientID for row, file, _, _ in found}
    assert patients["xray"] == patients["series"] != patients["../=photo"]


@pytest.mark.parametrize("image_id", ["series", "enhanced", "xray"])
def test_highdicom_finds_each_mask_by_its_source_and_its_place(source, exported, image_id):
    highdicom = pytest.importorskip("highdicom")
    for _, file, index, mask in entries(source, exported["seg"], image_id):
        seg = highdicom.seg.segread(file)
        uids = [instance for _, _, instance in seg.get_source_image_uids()]
        if image_id == "enhanced":
            assert np.array_equal(seg.get_pixels_by_source_frame(uids[0], [index + 1])[0, ..., 0], mask)
        else:
            assert np.array_equal(seg.get_pixels_by_source_instance([uids[index]])[0, ..., 0], mask)
        if image_id != "xray":
            volume = seg.get_volume(combine_segments=True)
            [[depth, *corner]] = volume.map_reference_to_indices(np.array([position(DEPTHS_MM[image_id][index])]), True)
            assert corner == [0, 0] and np.array_equal(volume.array[depth], mask)


@pytest.mark.parametrize("kind", ["png", "nifti", "seg"])
def test_no_byte_names_the_patient_and_all_say_simulated(exported, kind):
    for file in exported[kind].iterdir():
        data = file.name.encode() + (gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes())
        assert b"simulated" in data
        assert not any(secret.encode() in data for secret in (NAME, UID_ROOT, "19470312", "20190817"))


def test_seg_can_keep_identity_and_references(source, export, tmp_path):
    out, images = export(source, "seg", tmp_path / "out", keep_identity=True), source.parent / "images"
    for image_id in "xray", "series", "enhanced", "cine":
        for _, file, index, mask in entries(source, out, image_id):
            seg = pydicom.dcmread(file)
            scan = pydicom.dcmread(
                images / (f"series/{NAME}{4 - index}" if image_id == "series" else f"{image_id}.dcm")
            )
            for keyword in "PatientName", "PatientID", "StudyDate", "StudyInstanceUID", "FrameOfReferenceUID":
                assert seg.get(keyword) == scan.get(keyword)
            [groups] = [groups for groups, pixels in frames(seg) if np.array_equal(pixels, mask)]
            [cited] = groups.DerivationImageSequence[0].SourceImageSequence
            assert (cited.ReferencedSOPClassUID, cited.ReferencedSOPInstanceUID) == (
                scan.SOPClassUID,
                scan.SOPInstanceUID,
            )
            assert cited.get("ReferencedFrameNumber") == (index + 1 if "NumberOfFrames" in scan else None)
            [listed] = seg.ReferencedSeriesSequence
            assert listed.SeriesInstanceUID == scan.SeriesInstanceUID
            assert [i.ReferencedSOPInstanceUID for i in listed.ReferencedInstanceSequence].count(
                scan.SOPInstanceUID
            ) == 1


def test_bad_images_are_named_and_spoil_no_other(source, export, tmp_path, capsys):
    study = shutil.copytree(source, tmp_path / "study")
    images = shutil.copytree(source.parent / "images", tmp_path / "images")
    for remembered in study.glob("private/images-*"):
        remembered.unlink()
    (images / f"{NAME}.png").unlink()
    save(images / "cine.dcm", dicom(PIXELS[:2]))
    save(images / "normal.dcm", dicom(PIXELS[0, :5]))
    next((study / "mask_png").glob("*-s2.png")).unlink()
    with pytest.raises(
        UserError, match=r"(?s)exported: 3.*photo' is not in.*'cine' is no longer.*'normal' is no longer"
    ) as raised:
        export(study, "nifti", tmp_path / "out", images=images)
    assert NAME not in str(raised.value)
    assert "without a mask are left out: 1" in capsys.readouterr().err
    assert len(entries(study, tmp_path / "out")) == 13


@pytest.mark.parametrize("same", [True, False])
def test_a_mask_is_scaled_to_a_larger_copy_of_its_image_and_to_no_other(record, export, tmp_path, same):
    read, other = (phantom("cxr", np.random.default_rng(seed), abnormal=True).pixels for seed in (0, 1))
    (height, width), large = read.shape, (read if same else other).repeat(2, 0).repeat(2, 1)
    save(tmp_path / "small/a.dcm", dicom(read))
    save(tmp_path / "large/a.dcm", dicom(large))
    shown = Event.of(0, "image_on", image_id="a", size_px=[width, height], rect_px=[400, 100, 900, 900])
    messages = shown, Gaze(np.arange(30) / 60, np.full((30, 1, 2), 600.0)), Event.of(0.5, "image_off")
    study = record(tmp_path / "study", messages, tmp_path / "small")
    [(_, file, _, mask)] = entries(study, export(study, "nifti", tmp_path / "out", images=tmp_path / "large"))
    found = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(file))[0]
    assert found.shape == (large if same else read).shape
    assert found.mean() == pytest.approx(mask.mean(), rel=0.05)
