"""`engine predict`."""

import hashlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from engine.app.cli import app
from engine.errors import UserError

if TYPE_CHECKING:
    from engine.arrays import Bools


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A model.onnx from `engine train`.")],
    images: Annotated[list[Path], typer.Argument(help="DICOM, NIfTI, PNG or JPEG files, or DICOM series folders.")],
    out: Annotated[Path, typer.Option(help="Folder for a segmenter's masks.")] = Path("predicted_masks"),
) -> None:
    """Run a trained model on images. It prints one line of JSON for each image or slice."""
    from engine.export.outputs import keep_private
    from engine.images.opening import open_stacks, stem_of
    from nodes.predict import Predictor

    keep_private()  # the masks are named as the images are
    loaded, failed, taken = Predictor(model), 0, set()
    for number, path in enumerate(images, 1):
        # Files of the same name from two folders must not share a mask.
        stem = f"{stem_of(path.name)}_{number}" if stem_of(path.name).lower() in taken else stem_of(path.name)
        taken.add(stem.lower())
        try:
            for image, index in ((i, index) for i in open_stacks(path, path.name) for index in range(i.n_slices)):
                part = f"#{image.part}" if image.part else ""
                values, mask = loaded.predict(image.pixels(index))
                line = {"image": f"{path}{part}", "slice": index if image.n_slices > 1 else None, **values}
                line["class"] = loaded.card.classes[values["label"]]
                if mask is not None:
                    file = out / (f"{stem}{part}.mask.png" if image.n_slices == 1 else f"{stem}{part}.{index}.mask.png")
                    _save(mask, file, path)
                    line["mask"] = str(file)
                typer.echo(json.dumps(line))
        except UserError as error:
            failed += 1
            typer.echo(f"Error: {error}", err=True)
    if failed:
        raise UserError(f"{failed} of {len(images)} images have no prediction. See the messages above.")


def _save(mask: "Bools", file: Path, image: Path) -> None:
    """It replaces an earlier prediction for that image, but not one for a namesake, nor an expert's mask."""
    import PIL.Image
    from PIL.PngImagePlugin import PngInfo

    from engine.export.outputs import check_replaceable

    description = f"Predicted for image {hashlib.sha256(os.fsencode(image.resolve())).hexdigest()[:6]}"
    check_replaceable(file, "a prediction for this image", description.encode())
    info = PngInfo()
    info.add_text("Description", description)
    file.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(mask.astype("u1") * 255).save(file, pnginfo=info, compress_level=1)
