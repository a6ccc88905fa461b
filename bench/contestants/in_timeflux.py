"""The default graph in Timeflux, whose processes poll at a fixed rate and talk through its ZeroMQ broker.

In its favour, one Timeflux node runs all the engine's nodes of a process, and only the two processes on the way to a
label poll at the given rate. The idle mask node joins the store, so that the broker makes no extra process.
"""

import itertools
import sys
import time
from pathlib import Path

import pylsl

# Timeflux imports names that pylsl has dropped. With these, all contestants use the same liblsl.
pylsl.pylsl, pylsl.resolve_stream = pylsl, None

from timeflux.core.logging import init_listener  # noqa: E402
from timeflux.core.manager import Manager  # noqa: E402
from timeflux.core.node import Node  # noqa: E402

from bench.contestants import hosted  # noqa: E402
from engine import journal  # noqa: E402
from engine.runtime.flow import Flow, links_between  # noqa: E402
from nodes.sources.network import confine_lsl  # noqa: E402


class Host(Node):
    def __init__(self, journal_path, process):
        graph = journal.header(Path(journal_path)).graph
        self._links, self._homes = links_between(graph, graph.nodes), homes(graph)
        mine = [name for name, home in self._homes.items() if home == process and name != "source"]
        nodes = {name: hosted.start(journal_path, name) for name in mine}
        self._flow = Flow(nodes, self._links, lambda _name, error: sys.exit(repr(error)), self._send)
        self._process, self._count, self._input, self._tick_s = process, itertools.count(), hosted.Input(), 0.0

    def update(self):
        if self._process == "capture":
            self._read_inlets()
        for link, message in self.i.meta.values():
            for name in self._links[link].takers:
                self._flow.deliver(name, message)
        if self._process == "store":
            self._flow.nodes["store"].idle()

    def _read_inlets(self):
        if self.i_events.ready():
            for t_s, [text] in zip(seconds(self.i_events), self.i_events.data.values, strict=True):
                self._flow.emit("source", self._input.event(t_s, text))
        if self.i_gaze.ready():
            self._flow.emit("source", self._input.gaze(seconds(self.i_gaze), self.i_gaze.data.values.copy()))
        if time.monotonic() > self._tick_s:
            self._tick_s = max(self._tick_s + hosted.TICK_S, time.monotonic())
            self._flow.emit("source", self._input.tick())

    def _send(self, link, message):
        for process in {self._homes[name] for name in self._links[link].takers} - {self._process}:
            getattr(self, f"o_{process}").meta[self._process, next(self._count)] = link, message


def seconds(port):
    return port.data.index.values.astype("int64") / 1e9


def homes(graph):
    return {name: "store" if spec.process == "masks" else spec.process for name, spec in graph.nodes.items()}


def node(name, path, **params):
    module, _, kind = path.rpartition(".")
    return {"id": name, "module": module, "class": kind, "params": params}


def main(graph_path, address, rate_hz):
    confine_lsl()
    journal_path, graph = hosted.open_session(graph_path, address)
    home = homes(graph)
    graphs = [{"id": "broker", "nodes": [node("broker", "timeflux.nodes.zmq.Broker")]}]
    for process in dict.fromkeys(home.values()):
        nodes = [node("host", "__main__.Host", journal_path=journal_path, process=process)]
        nodes += [node("sub", "timeflux.nodes.zmq.Sub", topics=[process])]
        edges = [(f"sub:{process}", "host")]
        fed = {home[name] for name, spec in graph.nodes.items() if process in map(home.get, spec.inputs)}
        for other in fed - {process}:
            nodes.append(node(other, "timeflux.nodes.zmq.Pub", topic=other))
            edges.append((f"host:{other}", other))
        for stream in ("gaze", "events") if process == "capture" else ():
            name = graph.nodes["source"].settings[stream]
            nodes.append(node(stream, "timeflux.nodes.lsl.Receive", value=name, clocksync=False))
            edges.append((stream, f"host:{stream}"))
        edges = [{"source": source, "target": target} for source, target in edges]
        rate = int(rate_hz) if process in ("capture", "analysis") else 10
        graphs.append({"id": process, "nodes": nodes, "edges": edges, "rate": rate})
    init_listener("WARNING")
    Manager({"graphs": graphs}).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
