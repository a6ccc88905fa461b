"""The readers' baselines over a study's sessions so far, at the cost of reading only the new ones."""

import contextlib
from pathlib import Path

import msgspec

from engine.corrections import with_kind
from engine.study.paths import file_versions, open_sessions, session_of_file, table_files, write_whole
from nodes.labels.baseline import NEEDED, Baseline, baselines, clean


class _Cache(msgspec.Struct):
    files: dict[str, tuple[int, int]] = {}  # the versions that it covers
    readers: list[Baseline] = []


def earlier_baselines(study: Path) -> list[Baseline]:
    path, cache = study / "cache" / "baselines.json", _Cache()
    with contextlib.suppress(OSError, msgspec.DecodeError):
        cache = msgspec.json.decode(path.read_bytes(), type=_Cache)
    ended = file_versions(study)
    growing = [name for name in file_versions(study, open_sessions(study)) if ended.pop(name, None)]
    if cache.files != ended:
        if not cache.files.items() <= ended.items():
            cache = _Cache()
        cache = _Cache(ended, _with(cache.readers, study, sorted(ended.keys() - cache.files)))
        with contextlib.suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            write_whole(path, msgspec.json.encode(cache))
    return _with(cache.readers, study, growing)


def _with(readers: list[Baseline], study: Path, names: list[str]) -> list[Baseline]:
    if not names:
        return readers  # without waiting for pyarrow
    from engine.study.queries import counted

    by_key, sessions = {each.key: each for each in readers}, {session_of_file(Path(name)) for name in names}
    cases = [path for session_id in sorted(sessions) for path in table_files(study, "cases", session_id)]
    for table, files in ("readings", [study / "readings" / name for name in names]), ("cases", cases):
        rows = clean(counted(study, table, NEEDED, files))  # a case has cues only if it has several rows of readings
        for new in baselines(with_kind(rows), table == "cases") if len(rows) else ():
            by_key[new.key] = by_key[new.key].merged(new) if new.key in by_key else new
    return list(by_key.values())
