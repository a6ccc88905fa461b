"""Masks as DICOM Segmentation objects (PS3.3 A.51).

Each attribute is written here by name, so nothing of a source's header can leak but what is listed.
"""

import hmac
import re
import secrets
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.dataset import validate_file_meta
from pydicom.pixels.utils import pack_bits
from pydicom.tag import Tag
from pydicom.valuerep import PersonName, format_number_as_ds

from engine.arrays import Bools, Floats
from engine.images.geometry import Plane, affine_of, stacking
from engine.version import VERSION

SOFTWARE = "gaze-engine"
ABNORMAL = "49755003", "SCT", "Morphologically Abnormal Structure"
LESION = "52988006", "SCT", "Lesion"
METHOD = "123110", "DCM", "Artificial Intelligence"
SEGMENTATION = "113076", "DCM", "Segmentation"
SOURCE = "121322", "DCM", "Source image for image processing operation"
EMPTY_UNLESS_KEPT = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
ABSENT_UNLESS_KEPT = (
    *("IssuerOfPatientID", "PatientBirthTime", "PatientAge", "PatientSize", "PatientWeight", "StudyDescription"),
    *("PatientIdentityRemoved", "DeidentificationMethod"),
)


class SegWriter:
    """Within one writer a patient or a UID always gets the same alias. The key to them is not kept."""

    def __init__(self, keep_identity: bool) -> None:
        self._keep = keep_identity
        self._key = secrets.token_bytes(32)

    def segmentations(
        self, masks: dict[int, Bools], planes: list[Plane], image_id: str, description: str
    ) -> Iterator[tuple[list[int], Dataset]]:
        """One object with the slices that it holds, or one per slice if these do not form a volume."""
        series, order = uid.generate_uid(None), stacking(planes)
        for number, group in enumerate([list(masks)] if order else [[index] for index in masks], 1):
            # Empty slices are left out of the file, unless all are empty.
            filled = [index for index in group if masks[index].any()] or group
            stored = [index for index in order if index in filled] if order else filled
            sources = planes if order else [planes[group[0]]]
            seg = _segmentation(np.stack([masks[index] for index in stored]), description)
            seg.SeriesInstanceUID, seg.InstanceNumber = series, number
            self._identify(seg, planes[0], image_id)
            self._refer(seg, sources, [planes[index] for index in stored], image_id)
            self._place(seg, sources, [planes[index] for index in stored], image_id)
            if any(plane.header.get("LossyImageCompression") == "01" for plane in sources):
                seg.LossyImageCompression = "01"
            yield group, seg

    def _identify(self, seg: Dataset, plane: Plane, image_id: str) -> None:
        seg.update(_item(**dict.fromkeys(EMPTY_UNLESS_KEPT)))
        seg.StudyInstanceUID = self._uid(plane, "StudyInstanceUID", image_id)
        seg.PatientID = self._alias(plane.header.get("PatientID") or f"image {image_id}")[:8].hex()
        if not self._keep:
            seg.PatientIdentityRemoved = "YES"
            seg.DeidentificationMethod = "Only geometry is copied; patient id and UIDs are replaced"
            return
        for keyword in (*EMPTY_UNLESS_KEPT, *ABSENT_UNLESS_KEPT):
            if keyword in plane.header:
                value = plane.header.get(keyword)  # a name would keep the source's character set
                setattr(seg, keyword, str(value) if isinstance(value, PersonName) else value)

    def _refer(self, seg: Dataset, sources: list[Plane], stored: list[Plane], image_id: str) -> None:
        """Name the source's instances, and the instance or frame behind each of the object's frames."""

        def instance(plane: Plane, **others: object) -> Dataset:
            kind = uid.UID(plane.header.get("SOPClassUID") or "")
            is_standard = kind.type == "SOP Class"  # and so no free text
            return _item(
                ReferencedSOPClassUID=kind if is_standard else uid.SecondaryCaptureImageStorage,
                ReferencedSOPInstanceUID=self._uid(plane, "SOPInstanceUID", image_id),
                **others,
            )

        files = sources if sources[0].frame is None else sources[:1]
        series = self._uid(sources[0], "SeriesInstanceUID", image_id)
        seg.SourceImageSequence = list(map(instance, files))
        seg.ReferencedSeriesSequence = [
            _item(SeriesInstanceUID=series, ReferencedInstanceSequence=list(map(instance, files)))
        ]
        for groups, plane in zip(seg.PerFrameFunctionalGroupsSequence, stored, strict=True):
            source = instance(plane, SpatialLocationsPreserved="YES", PurposeOfReferenceCodeSequence=_code(*SOURCE))
            if plane.frame is not None:
                source.ReferencedFrameNumber = plane.frame + 1
            groups.DerivationImageSequence = [
                _item(SourceImageSequence=[source], DerivationCodeSequence=_code(*SEGMENTATION))
            ]

    def _place(self, seg: Dataset, sources: list[Plane], stored: list[Plane], image_id: str) -> None:
        first, shared = stored[0], seg.SharedFunctionalGroupsSequence[0]
        if first.spacing_mm is not None:
            thickness = format_number_as_ds(first.thickness_mm or 1.0)
            shared.PixelMeasuresSequence = [_item(PixelSpacing=_decimals(first.spacing_mm), SliceThickness=thickness)]
        if first.axes is None:
            sides = list(first.header.get("PatientOrientation") or [])
            seg.PatientOrientation = sides if all(re.fullmatch("[APRLHF]{1,3}", side) for side in sides) else None
            return
        seg.FrameOfReferenceUID = self._uid(first, "FrameOfReferenceUID", image_id)
        seg.PositionReferenceIndicator = None
        seg.DimensionIndexSequence.append(_dimension(seg, "ImagePositionPatient", "PlanePositionSequence"))
        shared.PlaneOrientationSequence = [_item(ImageOrientationPatient=_decimals(first.axes))]
        if len(sources) > 1 and (affine := affine_of([sources[i] for i in stacking(sources) or ()])) is not None:
            step_mm = float(abs(affine[:3, 2] @ np.cross(*first.axes)))
            shared.PixelMeasuresSequence[0].SpacingBetweenSlices = format_number_as_ds(round(step_mm, 6))
        for number, (groups, plane) in enumerate(zip(seg.PerFrameFunctionalGroupsSequence, stored, strict=True), 1):
            groups.PlanePositionSequence = [_item(ImagePositionPatient=_decimals(np.asarray(plane.position_mm)))]
            groups.FrameContentSequence[0].DimensionIndexValues = [1, number]

    def _uid(self, plane: Plane, keyword: str, image_id: str) -> str:
        original = str(plane.header.get(keyword) or "")
        if original and self._keep:
            return original
        return f"2.25.{int.from_bytes(self._alias(original or f'{keyword} {image_id}')[:16])}"

    def _alias(self, text: object) -> bytes:
        return hmac.digest(self._key, str(text).encode(), "sha256")


def _segmentation(frames: Bools, description: str) -> Dataset:
    """All that does not depend on the source. `frames` is (n, rows, columns)."""
    now = datetime.now()
    algorithm = _item(AlgorithmFamilyCodeSequence=_code(*METHOD), AlgorithmName=SOFTWARE, AlgorithmVersion=VERSION)
    segment = _item(
        SegmentNumber=1,
        SegmentLabel=description,
        SegmentedPropertyCategoryCodeSequence=_code(*ABNORMAL),
        SegmentedPropertyTypeCodeSequence=_code(*LESION),
        SegmentAlgorithmType="SEMIAUTOMATIC",
        SegmentAlgorithmName=SOFTWARE,
        SegmentationAlgorithmIdentificationSequence=[algorithm],
    )
    seg = _item(
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=uid.SegmentationStorage,
        SOPInstanceUID=uid.generate_uid(None),
        Modality="SEG",
        ImageType=["DERIVED", "PRIMARY"],
        SeriesNumber=1000,
        SeriesDescription=description,
        ContentLabel="GAZE_MASK",
        ContentDescription=description,
        ContentCreatorName=None,
        ContentDate=f"{now:%Y%m%d}",
        ContentTime=f"{now:%H%M%S}",
        Manufacturer=SOFTWARE,
        ManufacturerModelName=SOFTWARE,
        SoftwareVersions=VERSION,
        DeviceSerialNumber="0",
        SegmentationType="BINARY",
        SegmentsOverlap="NO",
        SegmentSequence=[segment],
        DimensionOrganizationSequence=[_item(DimensionOrganizationUID=uid.generate_uid(None))],
        SharedFunctionalGroupsSequence=[_item()],
        PerFrameFunctionalGroupsSequence=[
            _item(
                FrameContentSequence=[_item(DimensionIndexValues=1)],
                SegmentIdentificationSequence=[_item(ReferencedSegmentNumber=1)],
            )
            for _ in frames
        ],
        PhotometricInterpretation="MONOCHROME2",
        PresentationLUTShape="IDENTITY",
        LossyImageCompression="00",
    )
    seg.DimensionIndexSequence = [_dimension(seg, "ReferencedSegmentNumber", "SegmentIdentificationSequence")]
    seg.NumberOfFrames, seg.Rows, seg.Columns = frames.shape
    seg.SamplesPerPixel, seg.BitsAllocated, seg.BitsStored, seg.HighBit, seg.PixelRepresentation = 1, 1, 1, 0, 0
    seg.add_new("PixelData", "OB", pack_bits(frames))
    meta = _item(
        FileMetaInformationGroupLength=0,  # filled in on saving
        TransferSyntaxUID=uid.ExplicitVRLittleEndian,
        MediaStorageSOPClassUID=seg.SOPClassUID,
        MediaStorageSOPInstanceUID=seg.SOPInstanceUID,
    )
    seg.preamble, seg.file_meta = bytes(128), FileMetaDataset(meta)
    validate_file_meta(seg.file_meta)  # which adds the rest
    return seg


def _dimension(seg: Dataset, keyword: str, group: str) -> Dataset:
    return _item(
        DimensionOrganizationUID=seg.DimensionOrganizationSequence[0].DimensionOrganizationUID,
        DimensionIndexPointer=Tag(keyword),
        FunctionalGroupPointer=Tag(group),
    )


def _code(value: str, scheme: str, meaning: str) -> list[Dataset]:
    return [_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]


def _item(**attributes: Any) -> Dataset:
    item = Dataset()
    for keyword, value in attributes.items():
        setattr(item, keyword, value)
    return item


def _decimals(values: Floats) -> list[str]:
    return [format_number_as_ds(value) for value in values.ravel().tolist()]
