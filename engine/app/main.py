"""The start of the `engine` command."""

import gc
import importlib
import io
import pkgutil
import sys

from engine.app import cli
from engine.errors import UserError


def main() -> None:
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected on Windows, it cannot spell every image id
        sys.stdout.reconfigure(errors="backslashreplace")
    for module in pkgutil.iter_modules(cli.__path__, f"{cli.__name__}."):
        importlib.import_module(module.name)
    try:
        cli.app(prog_name="engine")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    finally:
        gc.freeze()  # or Python would search them all once more on its way out
