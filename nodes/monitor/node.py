"""The monitor node only takes notes. Browsers ask for them when they can, so nothing is ever queued for one."""

from typing import Annotated

import msgspec

from engine.messages import Event, Fixations, Gaze, Reading, Row, Status
from engine.node import Node, Run
from nodes.monitor.history import History
from nodes.monitor.mirror import Mirror


class Monitor(Node):
    role = "monitor"
    takes = (Gaze, Event, Fixations, Reading, Row, Status)
    live_only = True

    port: Annotated[int, msgspec.Meta(ge=0, le=65_535)] = 0  # 0 takes a free one
    pixels: bool = True  # false: gaze is drawn on a blank, and no image reaches a browser

    def start(self, run: Run) -> None:
        # Not at the top: the launcher imports this module too, before any process starts.
        from nodes.monitor.server import Server
        from nodes.monitor.site import Site

        self._server = Server(self.port)
        following = any(spec.role == "follow" for spec in run.graph.nodes.values())
        self._mirror, self._history = Mirror(run.screen, following), History(run.study)
        self._site = Site(run, self._mirror, self._history, self.pixels)
        self._server.serve(self._site.routes)
        run.announce(f"Monitor: {self._server.address}")

    def process(self, message: Gaze | Event | Fixations | Reading | Row | Status) -> tuple[()]:
        if isinstance(message, Status):
            self._site.status = message
        elif isinstance(message, Reading | Row):
            self._history.add(message)
        else:
            self._mirror.add(message)
        return ()

    def finish(self) -> tuple[()]:
        self._site.end()
        self._server.close()
        self._history.close()
        return ()
