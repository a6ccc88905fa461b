"""The readers' baselines over a study's sessions so far, at the cost of reading only the new ones."""

import contextlib
from pathlib import Path

import msgspec

from engine import study as layout
from engine.corrections import counted_readings, with_kind
from nodes.labels.baseline import NEEDED, Baseline, baselines, clean


class _Cache(msgspec.Struct):
    files: dict[str, tuple[int, int]] = {}  # the versions that it covers
    readers: list[Baseline] = []


def earlier_baselines(study: Path) -> list[Baseline]:
    path, cache = study / "cache" / "baselines.json", _Cache()
    with contextlib.suppress(OSError, msgspec.DecodeError):
        cache = msgspec.json.decode(path.read_bytes(), type=_Cache)
    ended = layout.versions(study)
    growing = [name for name in layout.versions(study, layout.open_sessions(study)) if ended.pop(name, None)]
    if cache.files != ended:
        if not cache.files.items() <= ended.items():
            cache = _Cache()
        cache = _Cache(ended, _with(cache.readers, study, sorted(ended.keys() - cache.files)))
        with contextlib.suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            layout.write_whole(path, msgspec.json.encode(cache))
    return _with(cache.readers, study, growing)


def _with(readers: list[Baseline], study: Path, names: list[str]) -> list[Baseline]:
    if not names:
        return readers  # without waiting for pyarrow
    readings = clean(counted_readings(study, NEEDED, [study / "readings" / name for name in names]))
    by_key = {(each.kind, each.reader_id): each for each in readers}
    for new in baselines(with_kind(readings)) if len(readings) else ():
        key = new.kind, new.reader_id
        by_key[key] = by_key[key].joined(new) if key in by_key else new
    return list(by_key.values())
