"""A study as one HTML file that needs nothing else."""

from datetime import datetime
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from engine import study as layout
from engine.errors import UserError
from engine.report import agreement, gallery, methods, plots, progress
from engine.report.readings import Readings

MAX_ROWS = 300  # of any list, which keeps the file small whatever the study's size


def write_report(study: Path, out: Path, pixels: bool = False, images: Path | None = None) -> int:
    """Returns the number of readings that it covers."""
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise UserError(f"--out is {out}, but a report is a web page. Give a file name that ends in .html.")
    readings = Readings(study)
    folder = layout.images_folder(study, images) if pixels else None
    if pixels and folder is None:
        raise UserError("--pixels needs the images, and this study does not know their folder. Add --images DIR.")
    sessions = methods.sessions(study, readings)
    content: dict[str, Any] = {
        "name": study.resolve().name,
        "written": f"{datetime.now():%Y-%m-%d %H:%M}",
        "max_rows": MAX_ROWS,
        "readings": readings,
        "sessions": sessions,
    }
    if len(readings.rows):
        content |= {
            "progress": progress.Progress(study, readings, MAX_ROWS),
            "answers": agreement.between_readers(readings.clean, "reader_label", ["image_id"], MAX_ROWS),
            "weak_labels": agreement.between_readers(readings.clean, "weak_label", ["image_id", "slice"], 0),
            "labels": agreement.with_answers(readings),
            "plots": plots.draw(study, readings, sessions),
            "setups": methods.setups(sessions),
            "versions": methods.versions(),
            "gallery": gallery.examples(study, folder, readings) if folder else None,
        }
    out.parent.mkdir(parents=True, exist_ok=True)
    layout.write_whole(out, _render(content).encode(errors="replace"))
    return len(readings.looks)


def _render(content: dict[str, Any]) -> str:
    def form(pattern: str) -> Any:
        return lambda value: "–" if value is None or value != value else pattern.format(value)

    jinja = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    jinja.filters |= {"n": form("{:,.0f}"), "f1": form("{:.1f}"), "f2": form("{:.2f}"), "share": form("{:.0%}")}
    files = resources.files(__package__)
    template = jinja.from_string((files / "report.html").read_text("utf-8"))
    return template.render(content, style=(files / "style.css").read_text("utf-8"))
