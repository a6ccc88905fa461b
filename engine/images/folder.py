"""Finding an image by its id, and opening it by its content."""

import os
import time
from collections import defaultdict
from pathlib import Path, PureWindowsPath

from engine.errors import UserError
from engine.images.image import Image, check_stack, discreetly
from engine.pseudonyms import Entry, Pseudonyms
from engine.study import image_folders, private_files

EXTENSIONS = (".dcm", ".dicom", ".ima", ".png", ".jpg", ".jpeg")
_MTIME_STEP_NS = 2_000_000_000  # the coarsest in use (FAT)
_MANY_FOLDERS = 100


def open_image(path: Path, name: str | None = None) -> Image:
    """Read the headers of a file, or of the DICOM series in a folder. Messages call it `name`."""
    name = path.name if name is None else name
    with discreetly(name):
        if path.is_dir():
            files = sorted(file for file in path.iterdir() if file.is_file() and file.name[0] != ".")
            check_stack(name, max(len(files), 1))
            return _dicom([file for file in files if _format(file) == "dicom"], name)
        if (kind := _format(path)) == "dicom":
            return _dicom([path], name)
        if kind is None:
            raise UserError(f"Image '{name}' is not a DICOM, PNG or JPEG file. Convert it to one of those.")
        from engine.images.picture import Picture

        return Picture(path, name, kind == "jpeg")


def _dicom(paths: list[Path], name: str) -> Image:
    from engine.images.dicom import Dicom

    return Dicom(paths, name)


def _format(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(132)
    if start[128:] == b"DICM":
        return "dicom"
    return "png" if start.startswith(b"\x89PNG") else "jpeg" if start.startswith(b"\xff\xd8") else None


def _stem(name: str) -> str:
    """Only an image extension is one: DICOM files are often named by a UID, which is full of dots."""
    return name.rpartition(".")[0] if name.lower().endswith(EXTENSIONS) else name


class ImageFolder:
    """Maps image ids to the files and series folders under `root`.

    An id is looked up among the study's pseudonyms, then as a path from `root`, then as a name in any
    subfolder. The extension is optional, and an exact file name beats one that lacks it. What `root` does
    not have is looked for in the study's other image folders.
    """

    def __init__(self, root: Path, study: Path | None = None) -> None:
        if not root.is_dir():
            raise UserError(f"The image folder {root} does not exist. Give the right one with --images.")
        self.root = root.resolve()
        self._study, self._version = study, [(Path(), 0, 0)]
        others = [each for each in image_folders(study) if os.path.isdir(each)] if study else []  # noqa: PTH112
        self._others = [other for other in map(ImageFolder, others) if other.root != self.root]
        self._listings: dict[str, tuple[int | None, list[str], list[str]]] = {}  # mtime, names, subfolders
        self._places: dict[str, list[tuple[str, str]]] = {}  # stem -> (folder, name)
        self._scanned_s = 0.0

    def open(self, image_id: str) -> Image:
        return open_image(self.path(image_id), image_id)

    def patient(self, image_id: str) -> str | None:
        """A key that one patient's images share, if known. It may be patient data: keep it in memory."""
        known = self._pseudonym(image_id)
        return known.patient if known else self.open(image_id).patient

    def names(self, image_id: str) -> list[str]:
        """The image's path from its folder, if it is found."""
        path, roots = self.find(image_id), [folder.root for folder in (self, *self._others)]
        return [path.relative_to(root).as_posix() for root in roots if path and path.is_relative_to(root)][:1]

    def path(self, image_id: str) -> Path:
        if (path := self.find(image_id)) is None:
            raise UserError(f"Image '{image_id}' is not in the image folder. Add it, or name another with --images.")
        return path

    def find(self, image_id: str) -> Path | None:
        """The file or series folder, or None. An id that matches several is a `UserError`."""
        known = self._pseudonym(image_id)
        for folder in self, *self._others:
            if known is None:
                found = folder._named(image_id)
            else:
                found = folder.root if known.path == "." else next(iter(folder._existing(known.path, [""])), None)
            if found and (known is None or self._pseudonyms.lies_in(known, folder.root)):
                return found
        return None

    def _named(self, image_id: str) -> Path | None:
        found = self._existing(image_id, ["", *EXTENSIONS, *map(str.upper, EXTENSIONS)])
        found = found or self._nested(image_id) or (self._nested(image_id) if self._rescan() else [])
        found = [p for p in found if p.name == Path(image_id).name and p.is_file()] or found
        if not all(found[0].samefile(other) for other in found[1:]):  # a disk may ignore letter case
            names = ", ".join(sorted(p.relative_to(self.root).as_posix() for p in found)[:5])
            raise UserError(
                f"Image '{image_id}' could be any of {len(found)} in the image folder ({names}). "
                "Keep one of them, or use its path from that folder as the id."
            )
        return found[0] if found else None

    def _existing(self, relative: str, endings: list[str]) -> list[Path]:
        """A link that lies in the folder counts as its file, but no id leads on through a link."""
        parts = PureWindowsPath(relative)  # the stricter syntax: either slash, and drives
        if not parts.parts or ".." in parts.parts or parts.root or Path(relative).drive or "\0" in relative:
            return []
        stem = f"{self.root}{os.sep}{relative}"  # as text: a Path for each ending would take most of the time
        paths = [Path(stem + ending) for ending in endings if _is_entry(stem + ending)]
        return paths if paths and Path(os.path.realpath(paths[0].parent)).is_relative_to(self.root) else []

    def _nested(self, image_id: str) -> list[Path]:
        places = self._places.get(_stem(image_id), [])
        if _stem(image_id) != image_id:
            places = [*places, *self._places.get(image_id, [])]
        paths = (Path(folder, name) for folder, name in places if image_id in (name, _stem(name)))
        return [path for path in paths if _is_entry(path)]

    def _rescan(self) -> bool:
        """List the folders that changed since last time, and say whether any did."""
        if len(self._listings) > _MANY_FOLDERS and time.monotonic() < self._scanned_s + 1:
            return False  # or many missing images would take quadratic time
        listings, waiting, changed = {}, [str(self.root)], False
        while waiting:
            folder = waiting.pop()
            try:
                mtime = os.stat(folder).st_mtime_ns  # noqa: PTH116 (a Path would double the time)
                listing = self._listings.get(folder)
                if listing is None or listing[0] != mtime:
                    # A second change within one step of the clock would leave the mtime as it is.
                    settled = abs(time.time_ns() - mtime) > _MTIME_STEP_NS
                    entries = [entry for entry in os.scandir(folder) if entry.name[0] != "."]
                    subfolders = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
                    listing = (mtime if settled else None, [entry.name for entry in entries], subfolders)
                    changed = True
            except OSError:
                continue  # gone, or closed to this user
            listings[folder] = listing
            waiting += listing[2]
        if changed:
            places = defaultdict(list)
            for folder, (_, names, _) in listings.items():
                for name in names:
                    places[_stem(name)].append((folder, name))
            self._listings, self._places = listings, places
        self._scanned_s = time.monotonic()
        return changed

    def _pseudonym(self, image_id: str) -> Entry | None:
        if self._study is None:
            return None
        files = [(path, path.stat()) for path in private_files(self._study, "pseudonyms")]
        if (version := [(path, each.st_mtime_ns, each.st_size) for path, each in files]) != self._version:
            self._pseudonyms, self._version = Pseudonyms(self._study), version
        return self._pseudonyms.images.get(image_id)


def _is_entry(path: Path | str) -> bool:
    """Unlike `Path`'s own tests, these take a name that is too long for the disk as missing."""
    return os.access(path, os.F_OK) and (os.path.isfile(path) or os.path.isdir(path))  # noqa: PTH112, PTH113
