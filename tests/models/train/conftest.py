import pytest

from tests.studies import squares


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    return squares(tmp_path_factory.mktemp("squares"))


@pytest.fixture
def one_thread():
    """Tiny networks are slower on several, above all while other tests run."""
    pytest.importorskip("torch").set_num_threads(1)
