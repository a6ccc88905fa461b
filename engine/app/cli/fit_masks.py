"""`engine fit masks`"""

from pathlib import Path
from typing import Annotated

import typer

from engine.app.cli import fit, options


@fit.command()
def masks(
    study: Annotated[Path, typer.Argument(help="A study with readings of the outlined images.")],
    masks: Annotated[Path, typer.Option(metavar="DIR", help="Expert masks, each named by its image_id.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model to write, for --mask-model.")],
    images: options.ImagesElsewhere = None,
) -> None:
    """Improve natural-viewing masks from a few expert masks."""
    import msgspec

    from engine.export.outputs import check_replaceable
    from engine.images import ImageFolder
    from engine.runtime.recovery import open_study
    from engine.study.paths import write_whole
    from models import masks as fitting

    check_replaceable(out, "a mask model", rb'"format": "gaze-engine mask model')
    open_study(study)
    examples = fitting.read_examples(study, ImageFolder.of(study, images), masks, typer.echo)
    default, fitted = fitting.cross_validate(examples)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_whole(out, msgspec.json.format(msgspec.json.encode(fitting.fit(examples))) + b"\n")

    typer.echo(f"Fitted on {len(examples)} readings of {len({e.image_id for e in examples})} images.")
    typer.echo(f"Mean Dice: {default:.3f} without a model, {fitted:.3f} with it (cross-validated by image).")
    if fitted <= default:
        typer.echo("The model does no better than the default: add expert masks, or go on without it.")
    typer.echo(f"Wrote {out}. Give it to `engine process` or `engine run` as --mask-model.")
