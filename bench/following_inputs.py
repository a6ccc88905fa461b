"""Real chest X-rays, MRI slices and volumes as DICOM, for the follower's benchmarks. Half of the images are listed."""

import csv
import itertools
import os

import cv2
import numpy as np
from pydicom.uid import generate_uid

from engine.images import ImageFolder
from tests import dicoms

VOLUMES = "brain1", "head_pd", "head_ct_pitched"


def write_dicom(path, slices, spacing_mm=(1, 1), **keys):
    """An exam of its own: a file for one slice, and a folder for more."""
    keys |= {key: generate_uid() for key in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID")}
    low, high = np.percentile(slices[len(slices) // 2], [0, 99.9])
    keys = {"WindowCenter": round((low + high) / 2), "WindowWidth": round(high - low) + 1} | keys
    keys |= {"PatientID": path.name, "PixelSpacing": [round(side, 4) for side in spacing_mm[::-1]], "SliceThickness": 2}
    for number, pixels in enumerate(slices):
        place = {"ImagePositionPatient": [0, 0, 2 * number], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
        dataset = dicoms.dicom(pixels, InstanceNumber=number + 1, **place, **keys)
        dicoms.save(path / f"{number:04d}.dcm" if len(slices) > 1 else path.with_suffix(".dcm"), dataset)


def write_inputs(data, work):
    """Fills WORK/all and WORK/listed. Returns the listed names, with the volumes last, and the others.

    In order of their names, an unlisted image follows a listed one of the same patient, or the slice before it.
    The follower's constants were chosen on the first 60 X-rays and the first 300 slices, so those are left out.
    """
    with (data / "chest/patients.csv").open() as file:
        patients = {row[0].removesuffix(".png"): row[1] for row in csv.reader(file)}
    chest = sorted(sorted((data / "chest/images").iterdir())[60:], key=lambda path: patients[path.stem])
    slices = sorted((data / "meningioma/images").iterdir(), key=lambda path: int(path.stem))[300:460]
    singles = {f"chest{number:03d}": path for number, path in enumerate(chest)}
    singles |= {f"mri{number:03d}": path for number, path in enumerate(slices)}
    halves = [[name for name in singles if int(name[-1]) % 2 == odd] for odd in (0, 1)]
    listed, unlisted = (sorted(half, key=lambda name: name[-3:]) for half in halves)
    if not (work / "listed").exists():
        for name, path in singles.items():
            write_dicom(work / "all" / name, [cv2.imread(path, cv2.IMREAD_GRAYSCALE)])
        for name in VOLUMES:
            image = ImageFolder(data / "volumes").open(name)
            stored = [image.frame(number).stored.clip(0).astype(np.uint16) for number in range(image.n_slices)]
            write_dicom(work / "all" / name, stored, image.spacing_mm)
        for name in itertools.chain((f"{name}.dcm" for name in listed), VOLUMES):
            for file in [source] if (source := work / "all" / name).is_file() else source.iterdir():
                (link := work / "listed" / file.relative_to(work / "all")).parent.mkdir(parents=True, exist_ok=True)
                os.link(file, link)
    return [*listed, *VOLUMES], unlisted
