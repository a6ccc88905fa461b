from pathlib import Path
from typing import Annotated

import typer

from engine.cli import app


@app.command()
def report(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The file to write.")] = Path("report.html"),
    pixels: Annotated[
        bool, typer.Option("--pixels", help="Add some readings on their images. The file then holds patient data.")
    ] = False,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For --pixels, if the study does not know its image folder.")
    ] = None,
) -> None:
    """Write a study's report as one HTML file. It has progress, quality, agreement, plots and methods."""
    from engine.report import write_report

    count = write_report(study, out, pixels, images)
    print(f"Wrote {out}: {count:,} reading{'s' * (count != 1)}, {'with' if pixels else 'no'} image pixels.")
