import pytest

from engine import graph_file, journal, session, study
from engine.cli.export import Format
from engine.cli.export import export as command
from engine.importing import Importer
from tests.helpers import SCREEN


def _importer(out):
    study.create(out)
    return Importer(out, None, SCREEN, None, {}, print, lambda share: None)


@pytest.fixture(scope="session")
def record():
    """Makes a study of messages, as if a simulated reader had sent them live."""

    def make(out, messages, images=None, session_id="s1"):
        graph = graph_file.default()
        graph.screen = SCREEN
        importer = _importer(out)
        study.images_folder(out, images)
        path = out.parent / f"{session_id}.journal"
        header = session.prepare(graph, session_id, "simulated", out, images, False, print)
        path.write_bytes(journal.opening(header) + b"".join(map(journal.record, messages)))
        importer.add(path)
        return out

    return make


@pytest.fixture(scope="session")
def process():
    def run(out, *paths):
        importer = _importer(out)
        for path in paths:
            importer.add(path)
        return out

    return run


@pytest.fixture(scope="session")
def export():
    def run(source, kind, out, **options):
        command(source, out, Format(kind), **options)
        return out

    return run
