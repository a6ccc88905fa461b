"""`engine predict`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from engine.app.cli import app
from engine.errors import UserError


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A model.onnx from `engine train`.")],
    images: Annotated[list[Path], typer.Argument(help="DICOM, NIfTI, PNG or JPEG files, or DICOM series folders.")],
    out: Annotated[Path, typer.Option(help="Folder for a segmenter's masks.")] = Path("predicted_masks"),
) -> None:
    """Run a trained model on images. It prints one line of JSON for each image or slice."""
    import cv2

    from engine.images.opening import open_stacks, stem_of
    from nodes.predict import Predictor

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
                    out.mkdir(parents=True, exist_ok=True)
                    file = out / (f"{stem}{part}.mask.png" if image.n_slices == 1 else f"{stem}{part}.{index}.mask.png")
                    file.write_bytes(cv2.imencode(".png", mask.astype("u1") * 255)[1].tobytes())
                    line["mask"] = str(file)
                typer.echo(json.dumps(line))
        except UserError as error:
            failed += 1
            typer.echo(f"Error: {error}", err=True)
    if failed:
        raise UserError(f"{failed} of {len(images)} images have no prediction. See the messages above.")
