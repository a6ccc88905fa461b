from pathlib import Path
from typing import Annotated

import typer

from engine.app.cli import app, options


@app.command()
def report(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE.html", help="The file to write.")] = Path("report.html"),
    pixels: Annotated[
        bool, typer.Option("--pixels", help="Add some readings on their images. The file then holds patient data.")
    ] = False,
    images: options.ImagesElsewhere = None,
) -> None:
    """Write a study's report as one HTML file. It has progress, quality, agreement, plots and methods."""
    from engine.app.report.study import write_report
    from engine.export.outputs import keep_private

    if pixels:
        keep_private()
    count, noun = write_report(study, out, pixels, images)
    print(f"Wrote {out}: {count:,} {noun}{'s' * (count != 1)}, {'with' if pixels else 'no'} image pixels.")
