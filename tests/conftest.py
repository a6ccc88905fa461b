import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from nodes.sources.network import confine_lsl

confine_lsl()  # LSL multicasts by default

UNTIMED = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("quick", derandomize=True, max_examples=25, database=None, **UNTIMED)
settings.load_profile("quick")
# Hypothesis draws on the constants of whichever modules are imported, so its examples would depend on the tests' order.
providers.is_local_module_file = lambda _: False


@pytest.fixture(scope="session")
def data():
    """The folder of real recordings, which is not part of the repository."""
    folder = Path(os.environ.get("GAZE_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real data: set GAZE_DATA")
    return folder
