from pathlib import Path
from typing import Annotated, Literal

import typer

from engine.cli import app, options
from engine.errors import UserError


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    source: Annotated[Literal["simulated", "lsl", "tobii"], typer.Option(help="Where gaze comes from.")] = "simulated",
    screen_px: options.ScreenPx = None,
    screen_mm: options.ScreenMm = None,
    distance_mm: options.DistanceMm = None,
) -> None:
    """Write a commented DIR/graph.yaml."""
    from engine import graph_file

    screen, path = options.screen_from(screen_px, screen_mm, distance_mm), folder / "graph.yaml"
    if path.exists():
        raise UserError(f"{path} exists already. Edit it, or choose another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    path.write_text(graph_file.template(source, screen or graph_file.DEFAULT_SCREEN), "utf-8")
    print(f"Wrote {path}. Start it with: engine run {path}")
    if screen is None and source != "simulated":
        print("First enter your monitor's size under `screen:`. It now describes a 24-inch 1920x1080 one.")
