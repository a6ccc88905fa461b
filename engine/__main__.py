import sys
from pathlib import Path

from engine.app.main import main

# `python -m` puts the working folder first, where a user's own `models` package would hide ours.
if Path(sys.path[0]) == Path.cwd():
    sys.path.append(sys.path.pop(0))
main()
