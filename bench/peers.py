"""Other people's packages, each in an environment of its own, and run with no network but loopback (Linux only)."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

ENVIRONMENTS = Path(os.environ.get("GAZE_PEERS", ".peers")).absolute()


def install(name, *requirements, python=sys.executable):
    """The interpreter of an environment with these packages. Installing needs the network: do it before `isolate`."""
    folder = ENVIRONMENTS / name
    interpreter, record = folder / "bin" / "python", folder / "requirements.txt"
    if not record.exists() or record.read_text().splitlines() != list(requirements):
        subprocess.run([find_uv_bin(), "venv", "--quiet", "--clear", "--python", python, folder], check=True)
        subprocess.run([find_uv_bin(), "pip", "install", "--quiet", "--python", interpreter, *requirements], check=True)
        record.write_text("\n".join(requirements))
    return interpreter


def isolate():
    """Start this command again in a network namespace that has only loopback, unless it is in one."""
    if "GAZE_ISOLATED" not in os.environ:
        script = 'ip link set lo up && GAZE_ISOLATED=1 exec "$@"'
        os.execvp("unshare", ["unshare", "-rn", "sh", "-c", script, "sh", sys.executable, *sys.orig_argv[1:]])
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "there is a network beside loopback"
