import struct
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import PIL.Image
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.pixels import apply_modality_lut, apply_voi_lut

from engine.errors import UserError
from engine.images import Frame, Window, open_image
from tests.dicoms import NAME, dicom, enhanced, item, save, series

RAMP = np.arange(4096, dtype=np.uint16).reshape(32, 128)
SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"  # written by other toolkits


@pytest.fixture
def shown(tmp_path):
    return lambda dataset, index=None: open_image(save(tmp_path / "a.dcm", dataset)).pixels(index).astype(int)


def lut(entries, first=0, bits=16):
    table = item()
    table.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    table.add_new("LUTData", "OW", np.array(entries, "<u2").tobytes())
    return [table]


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_rescale_and_window_agree_with_pydicom(shown, function):
    stored = RAMP.astype(np.int16) - 2048
    window = {"WindowCenter": [40, 9], "WindowWidth": [400, 9], "VOILUTFunction": function}
    dataset = dicom(stored, bits=12, RescaleSlope=0.5, RescaleIntercept=-100, **window)
    expected = (apply_voi_lut(apply_modality_lut(stored, dataset), dataset) + 1124) / 2047.5 * 255
    assert np.abs(shown(dataset) - expected).max() <= 0.501


@pytest.mark.parametrize("shape", [{}, {"PresentationLUTShape": "INVERSE"}])
def test_monochrome1_with_an_off_centre_window_matches_its_twin(shown, shape):
    twin = shown(dicom(RAMP, bits=12, WindowCenter=1000, WindowWidth=600))
    inverse = shown(dicom(4095 - RAMP, "MONOCHROME1", 12, WindowCenter=3096, WindowWidth=600, **shape))
    assert (twin[0, 0], twin[-1, -1]) == (0, 255)
    assert np.array_equal(inverse, twin)


def test_inverse_alone_inverts(shown):
    assert np.array_equal(shown(dicom(RAMP, PresentationLUTShape="INVERSE")), 255 - shown(dicom(RAMP)))


def test_lookup_tables(shown):
    stored = np.array([[0, 10, 11, 12, 900, 900]], np.uint16)
    dataset = dicom(stored, ModalityLUTSequence=lut([100, 300, 400], first=10))
    assert shown(dataset).tolist() == [[0, 0, 170, 255, 255, 255]]
    dataset.update({"VOILUTSequence": lut(np.arange(510) // 2, bits=8), "WindowCenter": 0, "WindowWidth": 2})
    assert shown(dataset).tolist() == [[50, 50, 150, 200, 200, 200]]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_table_that_fills_fewer_bits_than_it_declares_reaches_white(shown, bits):
    dataset = dicom(RAMP, bits=12, VOILUTSequence=lut(np.linspace(0, 2**bits - 1, 4096).round()))
    assert np.abs(shown(dataset) - RAMP / 4095 * 255).max() <= 1


@pytest.mark.parametrize(
    ("stored", "first", "keys"),
    [
        (RAMP, 65_536 - 1024, {"RescaleSlope": 1, "RescaleIntercept": -1024}),
        (RAMP.astype(np.int16) - 2000, 65_536 - 2000, {}),
        (RAMP + 40_000, 40_000, {}),
        (RAMP + 41_024, 40_000, {"RescaleSlope": 1, "RescaleIntercept": -1024}),
    ],
)
def test_a_tables_first_value_has_the_sign_that_its_inputs_have(shown, stored, first, keys):
    dataset = dicom(stored, VOILUTSequence=lut(np.arange(4096) * 16, first), **keys)
    assert np.abs(shown(dataset) - RAMP / 4095 * 255).max() <= 1


@pytest.mark.parametrize(("order", "step"), [(">", 256), (">", 1), ("<", 256), ("<", 1)])
def test_a_palette_in_either_byte_order_with_16_bits_or_only_8_of_them(tmp_path, order, step):
    stored = np.arange(256).reshape(16, 16)
    dataset = dicom(stored.astype(np.uint16), "PALETTE COLOR", PixelData=stored.astype(f"{order}u2").tobytes())
    for colour, entries in {"Red": stored, "Green": 255 - stored, "Blue": stored // 4}.items():
        dataset.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        dataset.add_new(f"{colour}PaletteColorLookupTableData", "OW", (entries * step).astype(f"{order}u2").tobytes())
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian if order == ">" else uid.ExplicitVRLittleEndian
    pixels = open_image(save(tmp_path / "a", dataset)).pixels()
    assert np.array_equal(pixels, np.dstack([stored, 255 - stored, stored // 4]))


@pytest.mark.parametrize("implicit", [True, False])
def test_a_series_without_preambles(tmp_path, implicit):
    for number in 1, 2:
        dataset = dicom(RAMP + number, InstanceNumber=number)
        del dataset.file_meta
        dataset.save_as(tmp_path / str(number), implicit_vr=implicit)
    assert np.array_equal(open_image(tmp_path).frame(1).stored, RAMP + 2)


def compressed(path, stored, syntax, stream):
    dataset = dicom(stored, bits=12, PixelData=encapsulate([stream]))
    dataset.file_meta.TransferSyntaxUID = syntax
    return open_image(save(path, dataset))


def test_lossless_jpeg_keeps_signed_values_and_is_refused_if_cut_off(tmp_path):
    stored = RAMP.astype(np.int16) - 2048
    stream = imagecodecs.ljpeg_encode(stored.view(np.uint16) & 4095, bitspersample=12)
    assert np.array_equal(compressed(tmp_path / "a", stored, uid.JPEGLossless, stream).frame().stored, stored)
    with pytest.raises(UserError, match="complete"):
        compressed(tmp_path / "a", stored, uid.JPEGLossless, stream[:-100]).frame()


def test_a_video_is_called_one(tmp_path):
    with pytest.raises(UserError, match="is a video"):
        compressed(tmp_path / "a", RAMP, uid.MPEG4HP41, bytes(100)).frame()


@pytest.mark.parametrize(
    ("name", "twin"), [("JPEG-lossy", "JPGExtended"), ("SC_rgb_jpeg", "SC_jpeg_no_color_transform")]
)
def test_jpeg_with_a_wrong_scan_header_or_in_an_implicit_data_set(name, twin):
    assert np.array_equal(*(open_image(SAMPLES / f"{each}.dcm").pixels() for each in (name, twin)))


def test_a_new_window_is_in_modality_units_and_stays_inverted(tmp_path):
    dataset = dicom(RAMP, "MONOCHROME1", RescaleSlope=1, RescaleIntercept=-1000)
    frame = open_image(save(tmp_path / "a", dataset)).frame()
    assert np.array_equal(frame.stored, RAMP)
    assert frame.window == Window.between(-1000, 3095)
    assert frame.display(Window(0, 510)).ravel()[[0, 745, 847, 1255, 4095]].tolist() == [255, 255, 204, 0, 0]


@given(st.sampled_from(["u1", "i1", "u2", "i2"]), st.integers(0, 2**32), st.floats(-4e4, 7e4), st.floats(0, 1e5))
def test_the_table_gives_what_arithmetic_does(kind, seed, center, width):
    stored = np.random.default_rng(seed).integers(0, 65_536, (37, 5)).astype(kind)
    for window in None, Window(center, width):
        assert np.array_equal(Frame(stored).display(window), Frame(stored.astype(float)).display(window))


@pytest.mark.parametrize("kind", ["RLE", "jp2klossless", "jpeg_ls_lossless", "bigendian", "implicit"])
def test_transfer_syntaxes(kind):
    plain = open_image(SAMPLES / "MR_small.dcm").pixels()
    assert plain.std() > 30
    assert np.array_equal(open_image(SAMPLES / f"MR_small_{kind}.dcm").pixels(), plain)


@pytest.mark.parametrize("name", ["rgb_jpeg_gdcm", "rgb_rle_16bit", "rgb_jpeg_dcmtk", "ybr_full_422_uncompressed"])
def test_colour_comes_as_rgb(name):
    pixels = open_image(SAMPLES / f"SC_{name}.dcm").pixels().astype(int)
    assert np.abs(pixels[[5, 25, 45], 50] - 255 * np.eye(3)).max() < 8  # bars of red, green and blue


@pytest.mark.parametrize(("name", "shape"), [("examples_palette", (350, 800, 3)), ("JPGExtended", (1024, 256))])
def test_palettes_and_12_bit_jpeg(name, shape):
    pixels = open_image(SAMPLES / f"{name}.dcm").pixels()
    assert (pixels.shape, pixels.min(), pixels.max()) == (shape, 0, 255)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_each_frame_has_its_own_window(shown, syntax):
    dataset = enhanced(np.stack([RAMP, RAMP + 1]), [0, 1])
    dataset.file_meta.TransferSyntaxUID = syntax
    for groups, center in zip(dataset.PerFrameFunctionalGroupsSequence, (100, 200), strict=True):
        groups.FrameVOILUTSequence = [item(WindowCenter=center, WindowWidth=1)]
    assert [(shown(dataset, index) == 0).sum() for index in (0, 1)] == [100, 199]
    for index in -1, 2:
        with pytest.raises(UserError, match="its slices are 0 to 1"):
            shown(dataset, index)


def test_a_series_is_sorted_by_position_and_ignores_other_files(tmp_path):
    series(tmp_path, [RAMP + i for i in range(4)], [5, -3, 0, 12])
    (tmp_path / "notes.txt").write_text("not an image")
    image = open_image(tmp_path)
    assert (image.size_px, image.n_slices, image.patient) == ((128, 32), 4, NAME)
    assert [image.frame(i).stored[0, 0] for i in range(4)] == [1, 2, 0, 3]


def test_a_series_without_positions_is_sorted_by_instance_number(tmp_path):
    for name, number in zip("abc", (10, 2, 9), strict=True):
        save(tmp_path / name, dicom(RAMP + number, InstanceNumber=number))
    assert [open_image(tmp_path).frame(i).stored[0, 0] for i in range(3)] == [2, 9, 10]


@pytest.mark.parametrize(
    ("other", "problem"),
    [(dicom(RAMP, SeriesInstanceUID="1.2"), "2 DICOM series"), (dicom(RAMP[:8]), "differ in size")],
)
def test_a_mixed_folder_is_refused(tmp_path, other, problem):
    save(tmp_path / "a", dicom(RAMP)), save(tmp_path / "b", other)
    with pytest.raises(UserError, match=problem):
        open_image(tmp_path)


def test_png(tmp_path):
    path = tmp_path / "a.png"
    cv2.imwrite(path, RAMP)
    assert np.array_equal(open_image(path).frame().stored, RAMP)
    assert np.array_equal(open_image(path).pixels(), np.rint(RAMP / 4095 * 255))
    cv2.imwrite(path, np.full((2, 3), 77, np.uint8))
    assert open_image(path).pixels().tolist() == [[77] * 3] * 2
    cv2.imwrite(path, np.full((2, 3, 4), (1, 2, 3, 255), np.uint8))
    assert open_image(path).pixels()[0, 0].tolist() == [3, 2, 1]


def test_a_jpeg_is_turned_upright(tmp_path):
    picture = PIL.Image.fromarray((RAMP >> 4).astype(np.uint8))
    exif = picture.getexif()
    exif[0x0112] = 6
    picture.save(tmp_path / "wrong.png", "JPEG", exif=exif)
    image = open_image(tmp_path / "wrong.png")
    assert image.size_px == (32, 128)
    assert np.abs(image.pixels() - cv2.imread(tmp_path / "wrong.png", 0).astype(int)).max() <= 1


def test_limits_apply_before_decoding(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 30_000, 30_000, 8, 0, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"
    (tmp_path / "a").write_bytes(png)
    save(tmp_path / "b", dicom(RAMP, Rows=60_000)), save(tmp_path / "c", dicom(RAMP, NumberOfFrames=10**6))
    for name in "abc":
        with pytest.raises(UserError, match="limit"):
            open_image(tmp_path / name)


@pytest.mark.parametrize("field", [b"MONOCHROME2 ", b"123456789012", None])
def test_damage_never_quotes_the_header_or_the_path(tmp_path, field, caplog, capfd):
    path = save(tmp_path / f"{NAME}.dcm", dicom(RAMP, WindowCenter="123456789012", WindowWidth=9))
    good = path.read_bytes()
    path.write_bytes(good.replace(field, NAME.encode()) if field else good[:-500])
    with pytest.raises(UserError, match="Image 'img-7' cannot be read") as raised:
        open_image(path, "img-7").pixels()
    assert NAME not in str(raised.value) + caplog.text + "".join(capfd.readouterr())
    assert raised.value.__suppress_context__
