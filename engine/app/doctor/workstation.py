"""Checks of the screen's geometry, the disk and the firewall."""

import json
import math
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from engine.app.doctor.finding import Finding
from engine.screen import Screen

MIN_FREE_GB = 5.0

# In a process of its own, since Qt aborts where there is no display.
_LIST_MONITORS = """
from PySide6.QtGui import QGuiApplication
app = QGuiApplication([])
real = app.screens() if app.platformName() not in ("offscreen", "minimal") else []
print([[[round(side * s.devicePixelRatio()) for side in s.size().toTuple()], list(s.physicalSize().toTuple())]
       for s in real])
"""
_RULE = "LSL stays local"
_WINDOWS_QUERY = (
    "$off = Get-NetFirewallProfile -PolicyStore ActiveStore | Where-Object Enabled -ne True; "
    f"$rule = Get-NetFirewallRule -PolicyStore ActiveStore -DisplayName '{_RULE}' | "
    "Where-Object Enabled -eq True | Where-Object Action -eq Block; "
    "if ($rule -and -not $off) { 'blocked' }"
)
_MAC_TOOL = "/usr/libexec/ApplicationFirewall/socketfilterfw"
_FIREWALLS = {  # how to ask, the answer that means LSL's ports are closed, and how to close them
    "win32": (
        ["powershell", "-NoProfile", "-NonInteractive", "-Command", _WINDOWS_QUERY],
        "blocked",
        "In PowerShell, as administrator: Set-NetFirewallProfile -All -Enabled True; New-NetFirewallRule "
        f"-DisplayName '{_RULE}' -Direction Inbound -Action Block -Protocol TCP -LocalPort 16572-16699",
    ),
    "darwin": (
        [_MAC_TOOL, "--getglobalstate"],
        "State = 2",
        f"Run: sudo {_MAC_TOOL} --setglobalstate on --setblockall on",
    ),
}


def output_of(command: Sequence[str]) -> str:
    """What a program prints; nothing if it is missing or hangs."""
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


def check_screen(screen: Screen | None) -> Iterator[Finding]:
    if screen is None:
        yield Finding("note", "No screen geometry to check.", "Name a graph file that has `screen:`.")
        return
    (width, height), (width_mm, height_mm) = screen.size_px, screen.size_mm
    yield Finding(
        "ok",
        f"{width}x{height} px, {width_mm:g}x{height_mm:g} mm ({math.hypot(*screen.size_mm) / 25.4:.1f} in), "
        f"seen from {screen.distance_mm:g} mm: {screen.px_per_deg:.1f} px per degree.",
    )
    if not _close([width_mm / width], [height_mm / height], 0.03):
        yield Finding(
            "problem",
            f"That makes each pixel {width_mm / width:.3f} mm wide but {height_mm / height:.3f} mm high.",
            "Measure the picture without the bezel, and give both sizes as [width, height].",
        )
    if not 300 <= screen.distance_mm <= 1200:
        yield Finding(
            "problem",
            "Screen-based trackers do not work at that distance.",
            "Set `distance_mm` to the distance from the eye to the screen, in millimetres.",
        )
    yield _compare_with_monitors(screen)


def _compare_with_monitors(screen: Screen) -> Finding:
    monitors = json.loads(output_of([sys.executable, "-c", _LIST_MONITORS]) or "[]")
    if not monitors:
        return Finding("note", "Not compared with the monitors, which needs the viewer extra and a display.")
    # Fractional scaling rounds the size by a pixel or two.
    sizes_mm = [size_mm for size_px, size_mm in monitors if _close(size_px, screen.size_px, 0.003)]
    if not sizes_mm:
        listed = ", ".join(f"{width}x{height}" for (width, height), _ in monitors)
        return Finding(
            "problem",
            f"No monitor has that resolution. Connected: {listed} px.",
            "Set `size_px` to the tracked monitor's physical pixels, whatever the display scaling.",
        )
    if not any(_close(size_mm, screen.size_mm, 0.05) for size_mm in sizes_mm):
        text = "The monitor gives its size as {:.0f}x{:.0f} mm.".format(*sizes_mm[0])
        return Finding("note", text, "Monitors can be wrong about that: measure it, and correct `size_mm`.")
    return Finding("ok", "A connected monitor matches it.")


def _close(a: Sequence[float], b: Sequence[float], share: float) -> bool:
    return all(math.isclose(x, y, rel_tol=share) for x, y in zip(a, b, strict=True))


def check_disk(study: Path) -> Iterator[Finding]:
    folder = next(path for path in (study.absolute(), *study.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        text = f"Nothing can be written in {folder}: {error.strerror}."
        yield Finding("problem", text, "Set `study:` to a folder that this account may write to.")
        return
    free_gb = shutil.disk_usage(folder).free / 1e9
    if free_gb < MIN_FREE_GB:
        fix = f"Free at least {MIN_FREE_GB:g} GB, or set `study:` to a folder on another disk."
        yield Finding("problem", f"Only {free_gb:.1f} GB is free in {folder}.", fix)
    else:
        yield Finding("ok", f"{free_gb:.0f} GB is free in {folder}.")


def check_firewall(platform: str = sys.platform) -> Iterator[Finding]:
    if platform == "linux":
        import pylsl

        from nodes.sources.network import private_outlet

        try:
            private_outlet(pylsl.StreamInfo("DoctorProbe", "Probe", 1, 0, "int8", "doctor-probe"))
        except OSError as error:
            yield Finding("problem", str(error), "The engine's own streams need Linux 5.7 or later.")
        else:
            yield Finding("ok", "The engine's own streams are closed to other hosts.")
        return
    query, closed, fix = _FIREWALLS.get(platform, (["false"], "?", "Block inbound TCP ports 16572-16699."))
    if closed in output_of(query):
        yield Finding("ok", "The firewall keeps other hosts from this machine's LSL streams.")
    else:
        yield Finding("problem", "The firewall is not known to keep other hosts from LSL streams.", fix)
