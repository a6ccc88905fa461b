"""Our packages `nodes` and `models` have names that users give to their own files too."""

import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from engine.errors import UserError

ROOT = Path(__file__).parents[1]


def claim(name: str) -> None:
    """Make `name` mean the package that was installed beside `engine`, whatever else is on Python's path."""
    if name not in sys.modules:
        spec = PathFinder.find_spec(name, [str(ROOT)])
        assert spec
        sys.modules[name] = package = importlib.util.module_from_spec(spec)
        package.__path__ = [str(ROOT / name)]
        if spec.loader:
            spec.loader.exec_module(package)
    elif ROOT / name not in map(Path, getattr(sys.modules[name], "__path__", ())):
        raise UserError(
            f"This program has imported a module of its own called `{name}`, and the engine needs that name for one of "
            f"its packages. Rename yours, for example to `my_{name}`."
        )


def command_for(module: str) -> list[str]:
    """What `python -m` would be for one of our modules, if no other package had its package's name."""
    start = f"engine.packages.claim({module.partition('.')[0]!r}); runpy.run_module({module!r}, run_name='__main__')"
    return [sys.executable, "-P", "-c", f"import runpy, engine.packages; {start}"]
