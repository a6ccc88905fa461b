"""A damaged file gives a result or a UserError, and never a traceback."""

import gzip
import os
import random
import re

import numpy as np
import pytest

from engine.errors import UserError
from engine.files import open_recording
from engine.files.formats import expand
from engine.messages import Gaze, Look
from tests.engine.files import makers

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "40"))
WORDS = [
    b"",
    b"nan",
    b"inf",
    b"-1",
    b"0",
    b"1e308",
    b"1e25",
    b"9" * 40,
    b'"',
    b"\xff",
    b"\0",
    b"\n",
    b"1,5",
    b"[]",
]


def mutate(data, rng):
    for _ in range(rng.choice([1, 1, 1, 3])):
        token = rng.choice([rb"[\d.]+", rb"[\w.]+|."])
        spots = [found.span() for found in re.finditer(token, data, re.DOTALL)] or [(0, 0)]
        start, end = rng.choice(spots[: rng.choice([60, len(spots)])])
        word = rng.choice([*WORDS, rng.randbytes(end - start), data[start : end + rng.randrange(200)]])
        data = data[:start] if rng.random() < 0.1 else data[:start] + word + data[end:]
    return data


@pytest.mark.parametrize("make", makers.SAMPLE_FORMATS + makers.FIXATION_FORMATS)
def test_damage_never_crashes(make, tmp_path):
    path, rng, refused = make(tmp_path), random.Random(make.__name__), 0
    files = {file: file.read_bytes() for file in sorted(tmp_path.rglob("*.*"))}
    for _ in range(ROUNDS):
        file, clean = rng.choice(list(files.items()))
        unzip = file.suffix == ".gz" and rng.random() < 0.8
        file.write_bytes(gzip.compress(mutate(gzip.decompress(clean), rng)) if unzip else mutate(clean, rng))
        try:
            expand(path)
            for message in open_recording(path, makers.SCREEN).messages:
                if isinstance(message, Gaze):
                    assert np.isfinite(message.t_s).all() and not np.isinf(message.eyes_px).any()
                elif isinstance(message, Look):
                    assert message.image_id and (message.duration_s >= 0).all()
        except UserError as error:
            assert str(tmp_path) in str(error)
            refused += 1
        file.write_bytes(clean)
    assert 0 < refused < ROUNDS
