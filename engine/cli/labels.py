"""`engine labels`."""

from pathlib import Path
from typing import Annotated

import typer

from engine.cli import app
from engine.errors import UserError


@app.command("labels")
def labels(
    study: Annotated[Path, typer.Argument(help="The study folder.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
) -> None:
    """Write one weak label per image, combined over its readers."""
    import csv

    from engine.corrections import counted_readings, most_real
    from engine.export.cells import escape
    from nodes.labels.combine import COMBINED, NEEDED, combine_readers

    readings = counted_readings(study, [*NEEDED, "origin"])
    if "weak_label" not in readings.column_names:
        raise UserError(f"{study} has no weak labels. Process it again with a graph that has a label node.")
    readings = most_real(readings)
    rows = combine_readers(readings.to_pylist())
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, COMBINED)
        writer.writeheader()
        writer.writerows(row | {"image_id": escape(row["image_id"])} for row in rows)
    labelled = sum(row["weak_label"] is not None for row in rows)
    kinds = "".join(f" {kind}" for kind in readings["kind"][:1].to_pylist())
    print(f"Wrote {out}: {labelled} of {len(rows)} images have a label, from {len(readings)}{kinds} readings.")
