"""A study as one HTML file that needs nothing else."""

from pathlib import Path
from typing import Any

from engine.app.report import agreement, gallery, methods, plots, progress
from engine.app.report.cases import Counted
from engine.app.report.kit import write_page
from engine.errors import UserError
from engine.export.outputs import check_replaceable
from engine.images import ImageFolder

MAX_ROWS = 300  # of any list, which keeps the file small whatever the study's size


def write_report(study: Path, out: Path, pixels: bool = False, images: Path | None = None) -> tuple[int, str]:
    """Returns the number of cases that it covers, and what it calls them."""
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise UserError(f"--out is {out}, but a report is a web page. Give a file name that ends in .html.")
    check_replaceable(out, "a study report", rb"<title>[^<]*: study report[^<]*</title>\s*<style>")
    cases = Counted(study)
    folder = ImageFolder.of(study, images) if pixels else None
    sessions = methods.sessions(study, cases)
    content: dict[str, Any] = {
        "name": study.resolve().name,
        "max_rows": MAX_ROWS,
        "cases": cases,
        "sessions": sessions,
    }
    if len(cases.rows):
        content |= {
            "progress": progress.Progress(study, cases, MAX_ROWS),
            "answers": agreement.between_readers(cases.clean, "reader_label", MAX_ROWS),
            "weak_labels": agreement.between_readers(cases.clean, "weak_label", 0),
            "labels": agreement.with_answers(cases),
            "plots": plots.draw(study, cases, sessions),
            "setups": methods.setups(sessions),
            "versions": methods.versions(),
            "gallery": gallery.examples(study, folder, cases) if folder else None,
        }
    write_page(out, "study.html", content)
    return len(cases.rows), cases.noun
