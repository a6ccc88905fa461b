"""The ids that the viewer gave to images, on this workstation or on one whose study was copied in."""

import hashlib
import hmac
import secrets
from collections import Counter
from pathlib import Path

import msgspec

from engine import study as layout
from engine.errors import UserError


class Entry(msgspec.Struct):
    path: str  # from the image folder
    patient: str | None = None
    content: str = ""  # its `fingerprint`


class _File(msgspec.Struct):
    """The images that one listing added. Without the key, nobody can test whether a name is behind a pseudonym."""

    images: dict[str, Entry]
    key: str = ""


class Pseudonyms:
    def __init__(self, study: Path) -> None:
        files = []
        for path in layout.private_files(study, "pseudonyms"):
            try:
                files.append(msgspec.json.decode(path.read_bytes(), type=_File))
            except msgspec.DecodeError:
                raise UserError(f"{path} is damaged. Restore it from a backup.") from None
        self._study, self._key = study, min((file.key for file in files), default="") or secrets.token_hex(32)
        self.images = {image_id: entry for file in files for image_id, entry in file.images.items()}

        # Workstations with keys of their own give one image two ids, and may have two images at one path.
        self.distinct = {(e.path, e.content): image_id for image_id, e in sorted(self.images.items(), reverse=True)}
        self._at_path = Counter(path for path, _ in self.distinct)
        self._one_folder = len(layout.private_files(study, "images")) < 2

    def usual_id(self, image_id: str) -> str:
        """The one of an image's ids that stands for all."""
        entry = self.images.get(image_id)
        return self.distinct[entry.path, entry.content] if entry else image_id

    def lies_in(self, entry: Entry, root: Path) -> bool:
        """False if what `root` has at its path may be another batch's or workstation's image."""
        sure = self._one_folder and self._at_path[entry.path] < 2
        return sure or fingerprint(root / entry.path) == entry.content

    def add(self, root: Path, patients: dict[str, str | None]) -> dict[str, str]:
        """Store new images, given as paths from `root` with their PatientIDs. Returns their ids by path."""
        new = {}
        for path, patient in patients.items():
            entry = Entry(path, self._mint("pat", patient) if patient else None, fingerprint(root / path))
            new[self._mint("img", f"{entry.content}:{path}")] = entry
        if new:
            content = msgspec.to_builtins(_File(new, self._key))
            layout.write_private(self._study, "pseudonyms", content)
        return {entry.path: image_id for image_id, entry in new.items()}

    def _mint(self, kind: str, text: str) -> str:
        return f"{kind}-{hmac.new(self._key.encode(), f'{kind}:{text}'.encode(), 'sha256').hexdigest()[:12]}"


def fingerprint(path: Path) -> str:
    """Of the size and start of a file, or of a series' first file."""
    try:
        path = min(path.glob("[!.]*"), default=path) if path.is_dir() else path
        with path.open("rb") as file:
            return hashlib.sha256(b"%d:%b" % (path.stat().st_size, file.read(1 << 16))).hexdigest()[:16]
    except OSError:
        return ""
