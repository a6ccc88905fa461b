"""The `engine` command. Each module here adds its commands to `app` or `fit`.

They import the rest of the project inside the command, so that `engine --help` answers at once.
"""

import gc
import importlib
import io
import pkgutil
import sys

import typer

from engine.errors import UserError

app = typer.Typer(
    help="Gaze features, weak labels and masks, live from medical image reading.",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"max_content_width": 120},
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # they print local variables, which may hold patient data
)
fit = typer.Typer(help="Fit a model to a study.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(fit, name="fit")


def main() -> None:
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it cannot spell every image id
        sys.stdout.reconfigure(errors="backslashreplace")
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    try:
        app(prog_name="engine")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    finally:
        gc.freeze()  # or Python would search them all once more on its way out
