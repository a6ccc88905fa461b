"""Finds the reader for a file. The content decides the format, except in BIDS."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from engine.errors import UserError
from engine.files import asc, bids, dumps, fixations, gazepoint, plain, prolab, reflacx
from engine.files.recording import Recording, Request
from engine.files.table import headers, table_with
from engine.files.text import Text

# The first that recognises a header reads the table.
_TABLES = (
    (prolab.is_export, prolab.read_export),
    (dumps.is_old_tobii, dumps.read_old_tobii),
    (dumps.is_new_tobii, dumps.read_new_tobii),
    (dumps.is_validation, dumps.read_validation),
    (gazepoint.is_export, gazepoint.read_export),
    (reflacx.is_fixations, reflacx.read_fixations),
    (fixations.is_report, fixations.read_report),
    (fixations.is_plain, fixations.read_plain),
    (plain.is_samples, plain.read_samples),
)
_ADVICE = {
    ".edf": "Convert it with SR Research's edf2asc first.",
    ".xlsx": "Save it as CSV (UTF-8) first.",
}
_DATA_SUFFIXES = {".csv", ".tsv", ".asc", ".xdf", ".xls", *_ADVICE}
_COMPANIONS = ("master_sheet.csv", "metadata_phase_*.csv", "*_physio.tsv.gz")  # each marks a data set


def read(request: Request) -> Recording:
    if not request.path.is_file():
        raise request.error("there is no such file.")
    if reader := _reader(request.path):
        return reader(request)
    if not "".join(Text(request.path).head()).strip():
        raise request.error("it is empty.")
    advice = (
        "Text must be UTF-8. Plain samples need a header with t_s,x_px,y_px, and plain fixations one with "
        "image_id,x,y,duration_s. docs/files.md lists the trackers' formats."
    )
    raise request.error(f"its format is not recognised. {_ADVICE.get(request.path.suffix.lower(), advice)}")


def _reader(path: Path) -> Callable[[Request], Recording] | None:
    if bids.is_physio(path):
        return bids.read_physio
    with path.open("rb") as file:
        if file.read(4) == b"XDF:" or path.name.endswith((".xdfz", ".xdf.gz")):
            from engine.files.xdf import read_xdf

            return read_xdf
    if path.suffix.lower() in _ADVICE:
        return None
    text = Text(path)
    if asc.is_asc(text.head()):
        return partial(asc.read_asc, text=text)
    for table in headers(text):
        for recognises, read in _TABLES:
            if recognises(table):
                return partial(read, table=table)
    return None


def expand(path: Path) -> list[Path]:
    """The recordings at or under `path`, each once. Of a BIDS run, one eye's file stands for both.

    A file that should be a recording and is not stays in the list, so that opening it reports why.
    """
    if not path.is_dir():
        return _stand_ins(path, wanted=True)
    if all((path / f"{table}.csv").is_file() for table in ("readings", "fixations", "dwell")):
        return _of_export(path)
    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    data_set = any(file.match(pattern) for file in files for pattern in _COMPANIONS)
    found = [
        stand_in
        for file in files
        if not _read_elsewhere(file)
        for stand_in in _stand_ins(file, wanted=not data_set and file.suffix.lower() in _DATA_SUFFIXES)
    ]
    if not found:
        raise UserError(f"{path}: this folder holds no recordings or fixation tables.")
    return list(dict.fromkeys(found))


def _of_export(folder: Path) -> list[Path]:
    """A CSV export has each reading twice. Samples say more, but sessions from fixation tables have none."""
    chunks = table_with(folder / "readings.csv", "session_id").chunks(["session_id"])
    sessions = {each for chunk in chunks for each in chunk.ids("session_id").to_pylist()}
    samples = sorted(folder.glob("samples/*.csv"))
    return samples if samples and sessions <= {file.stem for file in samples} else [folder / "fixations.csv"]


def _stand_ins(file: Path, wanted: bool) -> list[Path]:
    try:
        if bids.is_physio(file) and file.is_file():
            return bids.eyes_of(file)[:1] or [file] * (wanted or "_recording-eye" in file.name)
        return [file] if wanted or _reader(file) else []
    except (UserError, OSError):
        return [file] if wanted or bids.is_physio(file) else []


def _read_elsewhere(file: Path) -> bool:
    """BIDS events are read with their gaze. Gazepoint and Karargyris et al. give samples and fixations."""
    if file.name.endswith("_events.tsv"):
        return file.name.startswith(("sub-", "task-"))
    if file.name.endswith("_fixations.csv"):
        return file.with_name(file.name.replace("_fixations.csv", "_all_gaze.csv")).exists()
    return file.name == "eye_gaze.csv" and file.with_name("fixations.csv").exists()
