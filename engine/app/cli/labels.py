"""`engine labels`."""

from pathlib import Path
from typing import Annotated

import typer

from engine.app.cli import app
from engine.errors import UserError


@app.command("labels")
def labels(
    study: Annotated[Path, typer.Argument(help="The study folder.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    slices: Annotated[bool, typer.Option("--slices", help="A row for each image and slice of a case instead.")] = False,
) -> None:
    """Write one weak label per case, combined over its readers."""
    from engine.corrections import counted_cases, counted_readings, most_real
    from engine.export.cells import write_list
    from nodes.labels.combine import COMBINED, NEEDED, combine_readers

    readings = counted_readings(study, [*NEEDED, "origin", "case_key", "glimpsed"])
    if "weak_label" not in readings.column_names:
        raise UserError(f"{study} has no weak labels. Process it again with a graph that has a label node.")
    if slices:
        found = [row for row in most_real(readings).to_pylist() if not row["glimpsed"]]
    else:  # a case of one image goes by that image's id
        images = dict(zip(readings["case_key"].to_pylist(), readings["image_id"].to_pylist(), strict=True))
        found = most_real(counted_cases(study, [*NEEDED, "origin", "case_key", "case_id", "n_images"])).to_pylist()
        for row in found:
            row |= {"image_id": (row["n_images"] == 1 and images.get(row["case_key"])) or row["case_id"], "slice": None}
    write_list(out, COMBINED, rows := combine_readers(found))
    labelled, kinds = sum(row["weak_label"] is not None for row in rows), "".join(f" {r['kind']}" for r in found[:1])
    what = "images and slices" if slices else "cases" if any(row["n_images"] > 1 for row in found) else "images"
    print(f"Wrote {out}: {labelled} of {len(rows)} {what} have a label, from {len(found)}{kinds} readings.")
