"""The images to read, under pseudonyms, and which of them a reader has still to read."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from engine.corrections import counted_readings
from engine.errors import UserError
from engine.images.image import discreetly
from engine.pseudonyms import Pseudonyms

PROJECTIONS = ("CR", "DX", "MG")  # the files of such a series are separate views, not slices
_TAGS = ["PatientID", "SeriesInstanceUID", "Modality", "Rows", "Columns", "NumberOfFrames", "ImagePositionPatient"]


def enrol(study: Path, root: Path, folder: Path, say: Callable[[str], None]) -> dict[str, str]:
    """Give each image under `folder` a pseudonym, and return their paths from `root` by pseudonym."""
    known, notes = Pseudonyms(study), Counter[str]()
    ids = {
        path: image_id for (path, _), image_id in known.distinct.items() if known.lies_in(known.images[image_id], root)
    }
    patients = {}
    for path, patient in _scan(folder, lambda path: path.relative_to(root).as_posix() in ids, notes):
        if (relative := path.relative_to(root).as_posix()).isprintable():
            patients[relative] = patient
        else:
            notes["Images left out because their names are not valid text"] += 1
    for what, number in notes.items():
        say(f"{what}: {number:,}.")
    if not patients:
        raise UserError("The image folder holds no DICOM, PNG or JPEG image. Check its path.")
    ids |= known.add(root, {path: patient for path, patient in patients.items() if path not in ids})
    return {ids[path]: path for path in patients}


def in_order(paths: dict[str, str], reader: str | None, seed: int) -> list[str]:
    """Shuffled anew for each reader. Adding or removing images leaves the order of the others alone."""
    return sorted(paths, key=lambda key: hashlib.sha256(json.dumps([seed, reader, paths[key]]).encode()).digest())


def read_before(study: Path, session_id: str, origin: str, repeat_flagged: bool) -> set[tuple[str | None, str]]:
    """Reader and image of the whole readings from other sessions. A trial with the mouse spares no real one."""
    columns = ["session_id", "origin", "reader_id", "image_id", "flags", "time_spent_s"]
    return {
        (row["reader_id"], row["image_id"])
        for row in counted_readings(study, columns).to_pylist()
        if row["session_id"] != session_id
        and row["origin"] == origin
        and not (row["flags"] or row.get("time_spent_s") == 0 if repeat_flagged else "interrupted" in row["flags"])
    }


def _scan(top: Path, is_known: Callable[[Path], bool], notes: Counter[str]) -> Iterator[tuple[Path, str | None]]:
    """Each image file or series folder, with its PatientID unless it is known already."""
    for name, subfolders, names in os.walk(
        top, onerror=lambda _: notes.update(["Folders left out because they cannot be opened"])
    ):
        folder = Path(name)
        if folder != top and (folder / "journals").is_dir() and (folder / "readings").is_dir():
            subfolders.clear()  # a study, whose masks are not there to be read
            continue
        subfolders[:] = [subfolder for subfolder in subfolders if subfolder[0] != "."]
        if is_known(folder):
            yield folder, None
            continue
        dicoms, has_known = {}, False
        for path in (folder / name for name in names if name[0] != "."):
            if is_known(path):
                has_known = True
                yield path, None
            elif (header := _header(path)) is None:
                notes["Files left out because they are not DICOM, PNG or JPEG images"] += 1
            elif not header:
                yield path, None
            else:
                dicoms[path] = header
        series = [header["SeriesInstanceUID"] for header in dicoms.values() if header["ImagePositionPatient"]]
        if not has_known and _is_stack(list(dicoms.values()), folder == top):
            dicoms = {folder: next(iter(dicoms.values()))}
        elif len(series) > len(set(series)):
            notes["Folders whose slices are shown one by one, because a stack needs a folder of its own"] += 1
        yield from ((path, header["PatientID"]) for path, header in dicoms.items())


def _header(path: Path) -> dict[str, str] | None:
    """Empty for a PNG or JPEG, and None for what is no image."""
    import PIL.Image
    import pydicom.misc

    try:
        with discreetly(""):
            if not path.is_file():
                return None
            if not pydicom.misc.is_dicom(path):
                with PIL.Image.open(path, formats=("PNG", "JPEG")):
                    return {}
            header: Any = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=list(_TAGS))
            return {tag: str(header.get(tag) or "") for tag in _TAGS} if "Rows" in header else None
    except UserError:
        return None


def _is_stack(headers: list[dict[str, str]], is_top: bool) -> bool:
    sorts = {(h["SeriesInstanceUID"], h["Rows"], h["Columns"], h["PatientID"]) for h in headers}
    if len(headers) < 2 or len(sorts) > 1:
        return False
    if any(h["Modality"] in PROJECTIONS or h["NumberOfFrames"] not in ("", "1") for h in headers):
        return False
    return not is_top or len({h["ImagePositionPatient"] for h in headers}) > 1
