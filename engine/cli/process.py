from pathlib import Path
from typing import Annotated, Literal

import typer

from engine.cli import app, options
from engine.errors import UserError


@app.command()
def process(
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT...", help="Studies, recordings or fixation tables.")],
    out: Annotated[Path, typer.Option(metavar="STUDY", help="The study to add them to.")],
    graph: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Other settings than the defaults, or a study's own.")
    ] = None,
    screen_px: options.ScreenPx = None,
    screen_mm: options.ScreenMm = None,
    distance_mm: options.DistanceMm = None,
    time_unit: Annotated[Literal["s", "ms", "us"] | None, typer.Option(help="For time columns that name none.")] = None,
    images: options.Images = None,
    label_model: options.Model = None,
    mask_model: options.Model = None,
) -> None:
    """Turn recorded gaze into a study, through the same nodes as a live run."""
    from rich.console import Console
    from rich.progress import Progress

    from engine import graph_file, study
    from engine.files import expand
    from engine.importing import Importer
    from engine.summary import summarize

    screen = options.screen_from(screen_px, screen_mm, distance_mm)
    settings, file = graph_file.load(graph) if graph else (None, None)
    models = options.models(label_model, mask_model)
    out = out.resolve()
    study.create(out)
    study.require(out)
    if graph and file and file.images:
        images = images or graph.parent / file.images
    study.images_folder(out, images)

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    added, failed, name = [], [], ""
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Processing", total=1.0)

        def tell(text: str) -> None:
            console.print(f"{name}: {text}")

        def refuse(error: Exception) -> None:
            failed.append(name)
            console.print(f"Not processed: {error if name in str(error) else f'{name}: {error}'}")

        def report(share: float) -> None:
            bar.update(task, completed=(number + (part + share) / len(parts)) / len(inputs))

        importer = Importer(out, settings, screen, time_unit, models, tell, report)
        for number, given in enumerate(inputs):  # noqa: B007
            name = given.name
            try:
                parts = importer.sessions_of(given) if study.is_study(given) else expand(given)
            except (UserError, OSError) as error:
                refuse(error)
                continue
            for part, path in enumerate(parts):  # noqa: B007
                name = path.name
                try:
                    session_id = importer.add(path)
                except (UserError, OSError) as error:
                    refuse(error)
                    continue
                if session_id is None:
                    tell("already in this study, so skipped. To try other settings, give a new --out.")
                else:
                    added.append(session_id)
    print(summarize(out, added))
    if failed:
        raise UserError(f"{len(failed)} of the inputs could not be processed; see above.")
