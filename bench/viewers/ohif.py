"""The OHIF web viewer in a full-screen Chromium, and the truth about what it shows. Use it from one thread."""

import contextlib
import functools
import shutil
import subprocess
import threading
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pydicom
from playwright.sync_api import sync_playwright

from bench import peers
from tests.browser import QUIET
from tests.helpers import until

VERSION = "3.12.10"
HOME, HERE = peers.ENVIRONMENTS / f"ohif-{VERSION}", Path(__file__).parent
SITE = HOME / "package" / "dist"
STEPS_PER_S = 30


def install():
    """Needs the network and npm: call it before `peers.isolate`. The package holds the built viewer."""
    if not SITE.exists():
        HOME.mkdir(parents=True, exist_ok=True)
        subprocess.run(["npm", "pack", "--silent", f"@ohif/app@{VERSION}"], cwd=HOME, check=True, capture_output=True)
        shutil.unpack_archive(HOME / f"ohif-app-{VERSION}.tgz", HOME, filter="data")


class Site(SimpleHTTPRequestHandler):
    def translate_path(self, path):
        if path == "/app-config.js":
            return str(HERE / "ohif-config.js")
        file = super().translate_path(path)
        return file if Path(file).is_file() else str(SITE / "index.html")

    def log_message(self, *_):
        pass


def instances(folder):
    """Each file, with its instance's UID, its image's name and its slice."""
    for entry in sorted(Path(folder).iterdir()):
        files = entry.iterdir() if entry.is_dir() else [entry]
        headers = [pydicom.dcmread(file, stop_before_pixels=True) for file in files]
        for slice, header in enumerate(sorted(headers, key=lambda each: each.get("InstanceNumber", 0))):
            yield header.filename, header.SOPInstanceUID, entry.name.removesuffix(".dcm"), slice


class Viewer(contextlib.ExitStack):
    """`folder` holds `NAME.dcm` images and `NAME/` series. `scale` is the display's scaling."""

    def __init__(self, desktop, folder, scale=1):
        super().__init__()
        self._desktop, self._folder, self._scale = desktop, folder, scale
        self._seen_s = {}  # when each state's number was first in the corner of the screen

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Site, directory=SITE)))
            threading.Thread(target=server.serve_forever).start()
            stack.callback(server.shutdown)
            self._page = self._browse(stack)
            self._load(f"http://127.0.0.1:{server.server_port}/localbasic")
            watcher = threading.Thread(target=self._watch, args=[done := threading.Event()])
            watcher.start()
            stack.callback(watcher.join)
            stack.callback(done.set)
            self._act("redraw")
            self.push(stack.pop_all())
        return self

    def open(self, name):
        self._act("open", name)

    def scroll(self, first, last, per_s):
        self._act("scroll", first, last, per_s)

    def zoom(self, factor):
        self._act("zoom", factor)

    def drag(self, dx_px, dy_px, seconds):
        self._act("drag", dx_px, dy_px, max(1, round(seconds * STEPS_PER_S)), STEPS_PER_S)

    def flip(self):
        self._act("flip")

    def turn(self):
        self._act("turn")

    def invert(self):
        self._act("invert")

    def window(self, center, width):
        self._act("window", center, width)

    def states(self):
        """(t_s, name, slice, to_image, viewport_px) of each state that reached the screen, timed by `time.time`."""
        drawn = self._page.evaluate("drawnStates")
        return [(self._seen_s[number], *state) for number, state in enumerate(drawn, 1) if number in self._seen_s]

    def _browse(self, stack):
        height, width = (size // self._scale for size in self._desktop.frame.shape[:2])
        flags = [*QUIET.split(), "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        flags += "--force-color-profile=srgb", f"--force-device-scale-factor={self._scale}"
        flags += "--kiosk", "--window-position=0,0", f"--window-size={width + 1:.0f},{height + 1:.0f}"
        self.playwright = stack.enter_context(sync_playwright())  # a thread can have only one
        options = {"executable_path": shutil.which("chromium"), "args": flags, "env": self._desktop.env}
        browser = self.playwright.chromium.launch_persistent_context(
            "", headless=False, no_viewport=True, service_workers="block", **options
        )
        stack.callback(browser.close)
        browser.set_default_timeout(120_000)
        return browser.pages[0]

    def _load(self, address):
        listed = list(instances(self._folder))
        self._page.goto(address)
        self._page.locator("input[type=file]:not([webkitdirectory])").last.set_input_files([each[0] for each in listed])
        self._page.wait_for_function(
            """count => window.services?.displaySetService.getActiveDisplaySets().length >= count
            && services.cornerstoneViewportService
                ?.getCornerstoneViewport(services.viewportGridService.getActiveViewportId())?.getCornerstoneImage()""",
            arg=len({each[2] for each in listed}),
        )
        height, width = self._desktop.frame.shape[:2]
        names = {uid: place for _, uid, *place in listed}
        self._page.evaluate((HERE / "ohif.js").read_text(), [names, [width - 1, height - 1]])

    def _watch(self, done):
        while not done.wait(0.001):
            self._seen_s.setdefault(self._stamp(), time.time())

    def _stamp(self):
        return int.from_bytes(self._desktop.frame[-1, -1, :3].tobytes(), "little")

    def _act(self, *words):
        number = self._page.evaluate("words => act(...words)", list(words))
        until(lambda: self._stamp() >= number and self._stamp() in self._seen_s, every_s=0.005)
