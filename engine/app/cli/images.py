"""`engine images`."""

from pathlib import Path
from typing import Annotated

import typer

from engine.app.cli import app, options
from engine.errors import UserError

COLUMNS = "image_id", "case_id", "path", "counted_as"


@app.command("images")
def images(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="The study folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE.csv", help="The file to write. Its paths may name patients.")],
    folder: options.ImagesElsewhere = None,
) -> None:
    """List a study's images, with the case and the file of each."""
    import contextlib

    from engine.export.cells import write_list
    from engine.images import ImageFolder
    from engine.images.names import Names
    from engine.runtime.recovery import open_study

    open_study(study)
    found = ImageFolder.if_known(study, folder)
    rows = []
    for image_id, case_id, usual in sorted(Names(study, found).rows, key=str):
        row = dict(zip(COLUMNS, (image_id, case_id, None, usual), strict=True))
        with contextlib.suppress(UserError):  # counted below
            row["path"] = str(found.path(usual)) if found else None
        rows.append(row)
    write_list(out, COLUMNS, rows)
    count = len({row["counted_as"] for row in rows})
    print(f"Wrote {out}: {count:,} image{'s' * (count != 1)}. Paths may name patients, so keep the file private.")
    if missing := len({row["counted_as"] for row in rows if not row["path"]}):
        print(f"Images whose files are missing or have changed since they were read, and so have no path: {missing:,}.")
