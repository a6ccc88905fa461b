"""Masks as DICOM Segmentation objects.

highdicom never sees a source header. It gets stand-ins that hold only geometry and the chosen identity,
so nothing else can leak, and series, enhanced and older multi-frame files all take the same path.
"""

import hmac
import re
import secrets
from collections.abc import Iterator
from importlib.metadata import version

import highdicom as hd
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.sr.coding import Code
from pydicom.valuerep import format_number_as_ds

from engine.arrays import Bools, Floats
from engine.images.geometry import Plane, stacking

SOFTWARE = "gaze-engine"
ABNORMAL = Code("49755003", "SCT", "Morphologically Abnormal Structure")
LESION = Code("52988006", "SCT", "Lesion")
METHOD = Code("123110", "DCM", "Artificial Intelligence")
EMPTY_UNLESS_KEPT = (
    *("PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)


class SegWriter:
    """Within one writer a patient or a UID always gets the same alias. The key to them is not kept."""

    def __init__(self, keep_identity: bool) -> None:
        self._keep = keep_identity
        self._key = secrets.token_bytes(32)
        self._version = version(SOFTWARE)

    def segmentations(
        self, masks: dict[int, Bools], planes: list[Plane], image_id: str, description: str
    ) -> Iterator[tuple[list[int], Dataset]]:
        """One object with the slices that it holds, or one per slice if these do not form a volume."""
        series = uid.generate_uid(None)
        volume = stacking(planes) is not None
        for number, group in enumerate([list(masks)] if volume else [[index] for index in masks], 1):
            # With all planes, the spacing between slices is the source's. Empty ones are left out of the
            # file, unless all are empty.
            indices = range(len(planes)) if volume and any(masks[i].any() for i in group) else group
            sources = [self._stand_in(planes[index], image_id) for index in indices]
            empty = np.zeros_like(masks[group[0]])
            for source in sources:
                source.Rows, source.Columns = empty.shape
            seg = hd.seg.Segmentation(
                sources,
                np.stack([masks.get(index, empty) for index in indices]),
                "BINARY",
                [self._segment(description)],
                series_instance_uid=series,
                series_number=1000,
                sop_instance_uid=uid.generate_uid(None),
                instance_number=number,
                manufacturer=SOFTWARE,
                manufacturer_model_name=SOFTWARE,
                software_versions=self._version,
                device_serial_number="0",
                content_label="GAZE_MASK",
                content_description=description,
                series_description=description,
                specific_character_set="ISO_IR 192",
            )
            self._refer(seg, {s.SOPInstanceUID: planes[i] for s, i in zip(sources, indices, strict=True)}, image_id)
            if "FrameOfReferenceUID" not in seg:
                sides = list(planes[group[0]].header.get("PatientOrientation") or [])
                seg.PatientOrientation = sides if all(re.fullmatch("[APRLHF]{1,3}", s) for s in sides) else None
            if self._keep:
                identity = Dataset()
                identity.update(planes[0].header)
                for keyword in "SOPClassUID", "SOPInstanceUID":  # highdicom needs a class that it knows
                    identity.add(sources[0][keyword])
                seg.copy_patient_and_study_information(identity)
            else:
                seg.PatientIdentityRemoved = "YES"
                seg.DeidentificationMethod = "Only geometry is copied; patient id and UIDs are replaced"
            yield group, seg

    def _segment(self, description: str) -> hd.seg.SegmentDescription:
        algorithm = hd.AlgorithmIdentificationSequence(SOFTWARE, METHOD, self._version)
        return hd.seg.SegmentDescription(1, description, ABNORMAL, LESION, "SEMIAUTOMATIC", algorithm)

    def _stand_in(self, plane: Plane, image_id: str) -> Dataset:
        source = Dataset()
        source.file_meta = FileMetaDataset()
        source.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        source.SOPClassUID, source.SOPInstanceUID = uid.SecondaryCaptureImageStorage, uid.generate_uid(None)
        source.Modality = "OT"
        for keyword in EMPTY_UNLESS_KEPT:
            setattr(source, keyword, None)
        source.PatientID = self._alias(plane.header.get("PatientID") or f"image {image_id}")[:8].hex()
        source.StudyInstanceUID = self._uid(plane, "StudyInstanceUID", image_id)
        source.SeriesInstanceUID = self._uid(plane, "SeriesInstanceUID", image_id)
        if plane.header.get("LossyImageCompression") == "01":
            source.LossyImageCompression = "01"
        if plane.spacing_mm is not None:
            source.PixelSpacing = _decimals(plane.spacing_mm)
            source.SliceThickness = format_number_as_ds(plane.thickness_mm or 1.0)
        if plane.position_mm is not None and plane.axes is not None:
            source.FrameOfReferenceUID = self._uid(plane, "FrameOfReferenceUID", image_id)
            source.ImagePositionPatient = _decimals(plane.position_mm)
            source.ImageOrientationPatient = _decimals(plane.axes)
        return source

    def _refer(self, seg: Dataset, stood_for: dict[str, Plane], image_id: str) -> None:
        """Point the references at the source's own instances and frames."""
        listed = seg.ReferencedSeriesSequence[0]
        if any(plane.frame is not None for plane in stood_for.values()):  # all are one instance
            listed.ReferencedInstanceSequence = listed.ReferencedInstanceSequence[:1]
            seg.SourceImageSequence = seg.SourceImageSequence[:1]
        of_frames = [
            item
            for groups in seg.PerFrameFunctionalGroupsSequence
            for item in groups.DerivationImageSequence[0].SourceImageSequence
        ]
        for item in of_frames:
            if (frame := stood_for[item.ReferencedSOPInstanceUID].frame) is not None:
                item.ReferencedFrameNumber = frame + 1
        items = [*of_frames, *listed.ReferencedInstanceSequence, *seg.SourceImageSequence]
        for item in {id(item): item for item in items}.values():
            plane = stood_for[item.ReferencedSOPInstanceUID]
            kind = uid.UID(plane.header.get("SOPClassUID") or "")
            if kind.type == "SOP Class":  # one of the standard's, and so no free text
                item.ReferencedSOPClassUID = kind
            item.ReferencedSOPInstanceUID = self._uid(plane, "SOPInstanceUID", image_id)

    def _uid(self, plane: Plane, keyword: str, image_id: str) -> str:
        original = str(plane.header.get(keyword) or "")
        if original and self._keep:
            return original
        return f"2.25.{int.from_bytes(self._alias(original or f'{keyword} {image_id}')[:16])}"

    def _alias(self, text: object) -> bytes:
        return hmac.digest(self._key, str(text).encode(), "sha256")


def _decimals(values: Floats) -> list[str]:
    return [format_number_as_ds(value) for value in values.ravel().tolist()]
