"""Live latency and CPU time of the default graph beside the bare transport, on simulated gaze over LSL.

python -m bench.latency
"""

import argparse
import contextlib
import functools
import re
import socket
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np

from bench import rig
from engine import journal, session, study
from engine.flow import Flow, links_between, run_of
from engine.messages import Gaze, Reading
from nodes.sources.network import confine_lsl
from tests.helpers import ENGINE, write_graph


def bare(_folder):
    return lambda stream, address: [sys.executable, "-m", "bench.contestants.bare", stream, address]


def ours(folder, **changes):
    def command(stream, address):
        source = {"gaze": f"gaze-{stream}", "events": f"events-{stream}"}
        return [*ENGINE, "run", write_graph(folder, source=source, **changes), "--publish", address]

    return command


@contextlib.contextmanager
def stalled_browser(said):
    """Asks the monitor for far more than its buffers hold, and reads none of it."""
    page = urlsplit(re.search(r"http://\S+", said)[0])
    with socket.create_connection((page.hostname, page.port)) as browser:
        browser.sendall(f"GET /?{page.query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() * 500)
        yield


def last_needed(folder):
    """For each reading of the session, the stamp of the input that let it close, found by feeding them singly."""
    header, messages = journal.read(study.journals(folder / "study")[0])
    graph, needed_s, now_s = header.graph, [], None
    names = session.analysis_nodes(graph)
    nodes = {name: graph.build(name) for name in names[: names.index("dwell") + 1]}

    def closed(_link, message):
        needed_s.extend([now_s] * isinstance(message, Reading))

    flow = Flow(nodes, links_between(graph, [*nodes, "features"]), lambda _, error: sys.exit(error), closed)
    for name, node in nodes.items():
        node.start(run_of(header, name, folder, None, print, print))
    for message in messages:
        if isinstance(message, Gaze):
            for i, now_s in enumerate(message.t_s):  # noqa: B007
                flow.emit("journal", Gaze(message.t_s[i : i + 1], message.eyes_px[i : i + 1]))
        else:
            flow.emit("journal", message)
    return np.array(needed_s)


def trial(contestant, rate_hz, seconds, reading_s, seed=0, **options):
    """The result, and for each reading how long it came after the last sample that it needed."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        result = rig.measure(contestant(folder), rate_hz, seconds, reading_s, seed, **options)
        assert len(result.sample_s) == int(rate_hz * seconds), "samples were lost"
        if not result.readings:
            return result, np.empty(0)
        arrived_s = np.array(result.readings)[:, 1]
        needed_s = last_needed(folder)[: len(arrived_s)]
        return result, arrived_s - needed_s - np.array(result.sample_s)[np.searchsorted(result.pushed_s, needed_s)]


def spread(values, form=".0f"):
    return f"{np.median(values):{form}} ({min(values):{form}}–{max(values):{form}})"


def samples(contestants, rates_hz, seconds, rounds):
    print(
        "| Hz | Contestant | p50 µs | p99 µs | p50 / bare | CPU % of a core | ready s |\n|---|---|---|---|---|---|---|"
    )
    for rate_hz in rates_hz:
        results = {name: [] for name in contestants}
        for seed in range(rounds):  # interleaved, so that all meet the same machine
            for name, (contestant, options) in contestants.items():
                results[name].append(trial(contestant, rate_hz, seconds, 3.0, seed, **options)[0])
        p50 = {name: np.array([1e6 * np.median(r.sample_s) for r in found]) for name, found in results.items()}
        for name, found in results.items():
            p99 = [1e6 * np.percentile(r.sample_s, 99) for r in found]
            cells = spread(p50[name]), spread(p99), spread(p50[name] / p50["bare"], ".2f")
            cells += spread([100 * r.cpu_share for r in found], ".1f"), spread([r.ready_s for r in found], ".1f")
            print(f"| {rate_hz} | {name} | {' | '.join(cells)} |", flush=True)


def readings(seconds):
    """The engine's own share runs from the last needed sample's arrival at the subscriber to the reading's."""
    print("\n| 600 Hz | Readings | From image_off, ms: p50, p99 | Own share, ms: p50, p99 |\n|---|---|---|---|")
    for name, changes in (
        ("default graph", {}),
        ("with `ivt`", {"fixations": {"use": "ivt"}}),
        ("analysis in the capture process", {"validation": {"process": "capture"}}),
    ):
        result, share_s = trial(functools.partial(ours, **changes), 600, seconds, 0.5)
        whole_ms = np.percentile([1000 * (arrived - off) for off, arrived in result.readings], [50, 99])
        own_ms = np.percentile(1000 * share_s, [50, 99])
        print(f"| {name} | {len(share_s)} | {whole_ms[0]:.1f}, {whole_ms[1]:.1f} | {own_ms[0]:.2f}, {own_ms[1]:.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rates", type=int, nargs="*", default=[60, 600, 1200])
    parser.add_argument("--seconds", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--reading-seconds", type=int, default=60)
    arguments = parser.parse_args()
    confine_lsl()
    contestants = {"bare": (bare, {}), "engine": (ours, {})}
    contestants["engine, stalled browser"] = ours, {"meanwhile": stalled_browser}
    samples(contestants, arguments.rates, arguments.seconds, arguments.rounds)
    if arguments.reading_seconds:
        readings(arguments.reading_seconds)


if __name__ == "__main__":
    main()
