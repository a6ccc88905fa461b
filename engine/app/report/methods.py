"""When each session took place, and with which settings, models and versions."""

import contextlib
import hashlib
import importlib.metadata
import platform
import textwrap
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import pyarrow.parquet as pq

from engine import journal, wire
from engine.app.report.cases import Counted
from engine.errors import UserError
from engine.study.paths import journal_path, table_path

LIBRARIES = "gaze-engine", "numpy", "numba", "pyarrow", "scikit-learn"
SAMPLE_NODES = "validation", "samples", "adaptive", "ivt", "idt", "readings", "quality"


@dataclass
class SessionFacts:
    session_id: str
    n_readings: int
    setup: dict[str, Any]
    created: datetime | None = None  # None if its journal is not at hand
    source: str | None = None
    number: int = 0  # of its set-up, from 1


def sessions(study: Path, cases: Counted) -> list[SessionFacts]:
    """Oldest first."""
    counts = Counter(cases.rows["session_id"].to_pylist())
    found = [_session(study, session_id, count) for session_id, count in counts.items()]
    sampled = set(cases.rows.filter(cases.rows["valid_share"].is_valid())["session_id"].to_pylist())
    for session in found:
        if session.session_id not in sampled:  # a fixation table, on which screen and detector had no effect
            nodes = {name: keys for name, keys in session.setup["nodes"].items() if keys["use"] not in SAMPLE_NODES}
            session.setup |= {"screen": None, "nodes": nodes}
    return sorted(found, key=lambda session: session.created.timestamp() if session.created else 0)


def setups(sessions: list[SessionFacts]) -> list[dict[str, Any]]:
    """Each distinct set-up once. Numbers the sessions by theirs."""
    found: dict[bytes, dict[str, Any]] = {}
    for session in sessions:
        fresh = session.setup | {"number": len(found) + 1, "n_sessions": 0, "n_readings": 0}
        setup = found.setdefault(msgspec.json.encode(session.setup), fresh)
        setup["n_sessions"] += 1
        setup["n_readings"] += session.n_readings
        session.number = setup["number"]
    return list(found.values())


def versions() -> dict[str, str]:
    return {"Python": platform.python_version(), **{name: importlib.metadata.version(name) for name in LIBRARIES}}


def _session(study: Path, session_id: str, count: int) -> SessionFacts:
    stored = pq.read_metadata(table_path(study, "readings", session_id, 0)).metadata
    setup = msgspec.json.decode(stored[b"settings"]) | {"version": stored[b"engine_version"].decode()}
    hashes, session = msgspec.json.decode(stored[b"model_hashes"]), SessionFacts(session_id, count, setup)
    with contextlib.suppress(OSError, UserError):  # tables are often passed on without the journals
        header = journal.header(journal_path(study, session_id))
        session.created = datetime.fromisoformat(header.created).astimezone()
        graph = header.graph
        source = graph.nodes[graph.nodes[graph.with_role("journal")[0]].inputs[0]].use
        session.source = "file" if header.origin == "file" else source
        for name in graph.with_role("label"):  # its stored hash also covers the baselines, which grow with each session
            model = header.gathered[name]["model"]
            hashes[name] = hashlib.sha256(wire.encode(model)).hexdigest()
            setup["nodes"][name] |= {key: model[key] for key in ("method", "threshold", "features")}
    for name, settings in setup["nodes"].items():
        shown = {key: textwrap.shorten(_shown(value), 300) for key, value in settings.items() if value is not None}
        setup["nodes"][name] = shown | ({"sha256": hashes[name][:16]} if name in hashes else {})
    return session


def _shown(value: object) -> str:
    """A user's own node may have a path among its settings, and a path may name a patient."""
    if isinstance(value, dict):
        return "(" + ", ".join(f"{key} {_shown(inner)}" for key, inner in value.items()) + ")"
    if isinstance(value, list):
        return "[" + ", ".join(map(_shown, value)) + "]"
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return "(a path)" if "/" in text or "\\" in text else text
