"""Finds the reader for a file. The content decides the format, except in BIDS."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from engine.errors import UserError
from engine.files import (
    asc,
    bids,
    dataviewer,
    dumps,
    gazepoint,
    mapping,
    plain,
    plain_fixations,
    reflacx,
    smi,
    tobii,
    tobii_fixations,
)
from engine.files.recording import Recording, Request
from engine.files.table import headers, table_with
from engine.files.text import Text

# The first that recognises a header reads the table.
_TABLES = (
    (tobii_fixations.is_export, tobii_fixations.read_export),
    (tobii.is_export, tobii.read_export),
    (smi.is_idf, smi.read_idf),
    (smi.is_raw_data, smi.read_raw_data),
    (smi.is_events, smi.read_events),
    (smi.is_event_file, smi.read_event_file),
    (dumps.is_old_tobii, dumps.read_old_tobii),
    (dumps.is_new_tobii, dumps.read_new_tobii),
    (dumps.is_validation, dumps.read_validation),
    (gazepoint.is_export, gazepoint.read_export),
    (reflacx.is_fixations, reflacx.read_fixations),
    (dataviewer.is_fixations, dataviewer.read_fixations),
    (dataviewer.is_samples, dataviewer.read_samples),
    (plain_fixations.is_fixations, plain_fixations.read_fixations),
    (plain.is_samples, plain.read_samples),
)
_ADVICE = {
    ".edf": "Convert it with SR Research's edf2asc first.",
    ".idf": "Convert it to text with SMI's IDF Converter first.",
    ".xlsx": "Save it as CSV (UTF-8) first.",
}
_DATA_SUFFIXES = {".csv", ".tsv", ".asc", ".xdf", ".xls", *_ADVICE}
_COMPANIONS = ("master_sheet.csv", "metadata_phase_*.csv", "*_physio.tsv.gz")  # each marks a data set


def read(request: Request) -> Recording:
    if not request.path.is_file():
        raise request.error("there is no such file.")
    if reader := _reader(request):
        return reader(request)
    text = Text(request.path)
    if not "".join(text.head()).strip():
        raise request.error("it is empty.")
    advice = _ADVICE.get(request.path.suffix.lower()) or f"{mapping.seen(text)} {mapping.HOW_TO_MAP}"
    raise request.error(f"its format is not recognised. {advice}")


def _reader(request: Request) -> Callable[[Request], Recording] | None:
    path, whole = request.path, mapping.is_whole(request)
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
    if whole:
        table = mapping.mapped_table(request, text)
        fixations = table.find("(duration|end)_.*", "x(_screen_px)?") and not table.find("t_.*")
        return partial(plain_fixations.read_fixations if fixations else plain.read_samples, table=table)
    for table in headers(text):
        for recognises, read in _TABLES:
            if recognises(table):
                return partial(read, table=mapping.with_roles(request, table))
    return None


def expand(path: Path, columns: Mapping[str, str] | None = None) -> list[Path]:
    """The recordings at or under `path`, each once. Of a BIDS run, one eye's file stands for both.

    A file that should be a recording and is not stays in the list, so that opening it reports why.
    """
    if not path.is_dir():
        return _stand_ins(path, {}, wanted=True)
    if all((path / f"{table}.csv").is_file() for table in ("readings", "fixations", "dwell")):
        return _of_export(path)
    files = [
        file
        for file in sorted(path.rglob("*"), key=lambda file: file.parts)  # in the same order on Windows
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    data_set = any(file.match(pattern) for file in files for pattern in _COMPANIONS)
    found = [
        stand_in
        for file in files
        if not _read_elsewhere(file)
        for stand_in in _stand_ins(file, columns or {}, wanted=not data_set and file.suffix.lower() in _DATA_SUFFIXES)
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


def _stand_ins(file: Path, columns: Mapping[str, str], wanted: bool) -> list[Path]:
    try:
        if bids.is_physio(file) and file.is_file():
            return bids.eyes_of(file)[:1] or [file] * (wanted or "_recording-eye" in file.name)
        return [file] if wanted or _reader(Request(file, columns=columns)) else []
    except (UserError, OSError):
        return [file] if wanted or bids.is_physio(file) else []


def _read_elsewhere(file: Path) -> bool:
    """BIDS events are read with their gaze. Others give samples and fixations, of which one is read."""
    if file.name.endswith("_events.tsv"):
        return file.name.startswith(("sub-", "task-"))
    if file.name.endswith("_fixations.csv"):
        return file.with_name(file.name.replace("_fixations.csv", "_all_gaze.csv")).exists()
    if file.name.endswith(("-Fixation-Data.tsv", "-Event-Data.tsv")):
        return file.with_name(f"{file.name.rsplit('-', 2)[0]}-All-Data.tsv").exists()
    if file.name.endswith(("Events.txt", "events.txt")):
        return any(file.with_name(file.name[:-10] + name).exists() for name in ("Samples.txt", "samples.txt"))
    return file.name == "eye_gaze.csv" and file.with_name("fixations.csv").exists()
