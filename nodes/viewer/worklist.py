"""The images to read, under pseudonyms, and which of them a reader has still to read."""

import contextlib
import hashlib
import itertools
import json
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from engine.corrections import counted_readings
from engine.errors import UserError
from engine.images.identity import entry_for, files_at, format1_content, stamp_of
from engine.images.image import discreetly
from engine.images.opening import format_of, open_stacks
from engine.study.catalogue import Catalogue, Entry

PROJECTIONS = ("CR", "DX", "MG")  # the files of such a series are separate views, not slices
_TAGS = ["PatientID", "StudyInstanceUID", "SeriesInstanceUID", "Modality"]
_TAGS += ["Rows", "Columns", "NumberOfFrames", "ImagePositionPatient"]


def enrol(study: Path, root: Path, folder: Path, say: Callable[[str], None]) -> dict[str, str]:
    """Give each image under `folder` a pseudonym, and return their paths from `root` by pseudonym."""
    catalogue, notes = Catalogue(study), Counter[str]()
    at_path = defaultdict[str, list[tuple[str, Entry]]](list)
    for image_id, entries in sorted(catalogue.pseudonyms.items()):
        for entry in entries:
            at_path[entry.path].append((image_id, entry))
    ids = {entry.content: image_id for own in at_path.values() for image_id, entry in reversed(own) if entry.files}

    def unchanged(path: Path) -> list[Entry]:
        known = [entry for _, entry in at_path.get(path.relative_to(root).as_posix(), ())]
        return [entry for stamp in [stamp_of(path)] for entry in known if entry.stamp == stamp] if known else []

    paths: dict[str, str] = {}
    new = defaultdict[int, dict[str, Entry]](dict)  # a listing holds one path for each id, so copies go in others
    for path, patient in _scan(folder, lambda path: bool(unchanged(path)), notes):
        if not (relative := path.relative_to(root).as_posix()).isprintable():
            notes["Images left out because their names are not valid text"] += 1
            continue
        for entry in (known := unchanged(path)) or _identify(path, relative):
            if entry.content not in ids:
                earlier = _format1_id(path, at_path[relative], catalogue) if entry.part is None else None
                ids[entry.content] = earlier or catalogue.mint("img", entry.content)
            if paths.setdefault(image_id := ids[entry.content], entry.name) != entry.name:
                notes["Copies of other images, which are shown only once"] += 1
            if not known:
                listing = next(new[number] for number in itertools.count() if image_id not in new[number])
                listing[image_id] = replace(entry, patient=catalogue.mint("pat", patient) if patient else None)
    for what, number in notes.items():
        say(f"{what}: {number:,}.")
    for listing in new.values():
        catalogue.add(listing)
    return paths


def _identify(path: Path, relative: str) -> list[Entry]:
    """One that cannot be opened is listed all the same, so that the reader and the study lead hear of it."""
    stamp = stamp_of(path)
    with contextlib.suppress(UserError):
        return [entry_for(relative, each.paths, each.part, stamp) for each in open_stacks(path, "")]
    return [entry_for(relative, files_at(path), None, stamp)]


def _format1_id(path: Path, known: list[tuple[str, Entry]], catalogue: Catalogue) -> str | None:
    """An image keeps the pseudonym that it has in a study of format 1, where its readings are."""
    old = [(image_id, e) for image_id, e in known if not any(each.files for each in catalogue.pseudonyms[image_id])]
    return next((image_id for image_id, entry in old if entry.content == format1_content(path)), None)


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
        subfolders[:] = [subfolder for subfolder in sorted(subfolders) if subfolder[0] != "."]
        if is_known(folder):
            yield folder, None
            continue
        dicoms, files = {}, [folder / name for name in sorted(names) if name[0] != "."]
        if all(path.is_file() and is_known(path) for path in files):
            yield from ((path, None) for path in files)
            continue
        for path in files:
            if (header := header_of(path)) is None:
                notes["Files left out because they are not DICOM, NIfTI, PNG or JPEG images"] += 1
            elif not header:
                yield path, None
            else:
                dicoms[path] = header
        series = [header["SeriesInstanceUID"] for header in dicoms.values() if header["ImagePositionPatient"]]
        if _is_stack(list(dicoms.values()), folder == top):
            dicoms = {folder: next(iter(dicoms.values()))}
        elif len(series) > len(set(series)):
            notes["Folders whose slices are shown one by one, because a stack needs a folder of its own"] += 1
        yield from ((path, header["PatientID"]) for path, header in dicoms.items())


def header_of(path: Path) -> dict[str, str] | None:
    """Empty for another format than DICOM, and None for what is no image."""
    import pydicom

    try:
        with discreetly(""):
            if (kind := format_of(path) if path.is_file() else None) != "dicom":
                return {} if kind else None
            header: Any = pydicom.dcmread(path, force=True, stop_before_pixels=True, specific_tags=list(_TAGS))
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
