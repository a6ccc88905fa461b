import pytest

from engine.app.cli.export import Format
from engine.app.cli.export import export as command
from engine.runtime.importing import Importer
from engine.study.paths import create_study
from tests import recorded
from tests.helpers import SCREEN


def _importer(out):
    create_study(out)
    return Importer(out, None, SCREEN, None, {}, print, lambda share: None)


@pytest.fixture(scope="session")
def record():
    return recorded.record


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
