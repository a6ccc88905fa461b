"""Generated DICOM files, with a patient's name planted wherever real files may have one."""

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

NAME = "Zwiebelfisch"
UID_ROOT = "1.2.826.0.1.3680043.10.999."
OBLIQUE = np.array([[0.6, 0.8, 0.0], [0.0, 0.0, -1.0]])
NORMAL = np.cross(*OBLIQUE)


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def dicom(pixels, photometric="MONOCHROME2", bits=None, **attributes):
    dataset = item(
        SOPClassUID=uid.CTImageStorage,
        StudyInstanceUID=UID_ROOT + "1",
        SeriesInstanceUID=UID_ROOT + "2",
        SOPInstanceUID=uid.generate_uid(UID_ROOT),
        Modality="CT",
        PatientBirthDate="19470312",
        StudyDate="20190817",
        PatientName=f"{NAME}^Erna",
        **dict.fromkeys(("PatientID", "StudyID", "AccessionNumber", "ReferringPhysicianName"), NAME),
        **dict.fromkeys(("StudyDescription", "SeriesDescription", "InstitutionName", "ImageComments"), NAME),
    )
    dataset.private_block(0x0009, NAME, create=True).add_new(1, "LO", NAME)
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize, generate_instance_uid=False)
    dataset.update(attributes)
    return dataset


def save(path, dataset):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def position(depth_mm):
    return (np.array([-20.0, 35.0, 110.0]) + depth_mm * NORMAL).round(6).tolist()


def series(folder, slices, depths_mm, **keys):
    """An oblique series with unequal pixel spacing. Names and instance numbers run against the depths."""
    for i, (pixels, depth_mm) in enumerate(zip(slices, depths_mm, strict=True)):
        dataset = dicom(
            pixels,
            InstanceNumber=len(slices) - i,
            FrameOfReferenceUID=UID_ROOT + "3",
            ImagePositionPatient=position(depth_mm),
            ImageOrientationPatient=OBLIQUE.ravel().tolist(),
            PixelSpacing=[0.5, 0.8],
            SliceThickness=2,
            **keys,
        )
        save(folder / f"{NAME}{len(slices) - i}", dataset)
    return folder


def enhanced(frames, depths_mm):
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=[0.5, 0.8], SliceThickness=2)],
        PlaneOrientationSequence=[item(ImageOrientationPatient=OBLIQUE.ravel().tolist())],
    )
    return dicom(
        frames,
        SOPClassUID=uid.EnhancedCTImageStorage,
        FrameOfReferenceUID=UID_ROOT + "3",
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=[
            item(PlanePositionSequence=[item(ImagePositionPatient=position(depth))]) for depth in depths_mm
        ],
    )
