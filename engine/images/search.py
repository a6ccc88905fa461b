"""Finding a file or a series in one folder by its name."""

import os
import time
from collections import defaultdict
from pathlib import Path, PureWindowsPath

from engine.errors import UserError
from engine.images.opening import EXTENSIONS, stem_of

_MTIME_STEP_NS = 2_000_000_000  # the coarsest in use (FAT)
_MANY_FOLDERS = 100


class Search:
    """A name is a path from `root`, or else a name in any subfolder.

    The extension is optional, and an exact file name beats one that lacks it.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._listings: dict[str, tuple[int | None, list[str], list[str]]] = {}  # mtime, names, subfolders
        self._places: dict[str, list[tuple[str, str]]] = {}  # stem -> (folder, name)
        self._scanned_s = 0.0

    def at(self, path: str) -> Path | None:
        """What has exactly this path from `root`."""
        return self.root if path == "." else next(iter(self._existing(path, [""])), None)

    def called(self, name: str) -> list[Path]:
        """All in any subfolder that have this name."""
        return self._nested(name) or (self._nested(name) if self._rescan() else [])

    def find(self, image_id: str) -> Path | None:
        """Names of one file count once, since a disk may ignore letter case."""
        found = self._existing(image_id, ["", *EXTENSIONS, *map(str.upper, EXTENSIONS)])
        found = found or self.called(image_id)
        found = [p for p in found if p.name == Path(image_id).name and p.is_file()] or found
        if len(found) > 1 and (count := len({(s.st_dev, s.st_ino) for s in map(Path.stat, found)})) > 1:
            raise UserError(  # without their paths, which may name patients
                f"Image '{image_id}' could be any of {count} in the image folder. "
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
        places = self._places.get(stem_of(image_id), [])
        if stem_of(image_id) != image_id:
            places = [*places, *self._places.get(image_id, [])]
        paths = (Path(folder, name) for folder, name in places if image_id in (name, stem_of(name)))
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
                    places[stem_of(name)].append((folder, name))
            self._listings, self._places = listings, places
        self._scanned_s = time.monotonic()
        return changed


def _is_entry(path: Path | str) -> bool:
    """Unlike `Path`'s own tests, these take a name that is too long for the disk as missing."""
    return os.access(path, os.F_OK) and (os.path.isfile(path) or os.path.isdir(path))  # noqa: PTH112, PTH113
