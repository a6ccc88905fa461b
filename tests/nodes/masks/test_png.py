import io
import zlib

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from nodes.masks import png


@given(st.sampled_from([1, 31, 32, 33, 64, 500]), st.integers(1, 3000), st.lists(st.integers(0, 499), max_size=6))
def test_other_decoders_read_back_the_mask(height, width, rows):
    mask = np.zeros((height, width), bool)
    for row in rows:
        mask[row % height] = np.random.default_rng(row).random(width) < 0.7
    data = png.encode(mask)
    assert np.array_equal(Image.open(io.BytesIO(data)), 255 * mask)
    assert np.array_equal(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED), 255 * mask)
    assert len(zlib.decompress(data[41:-16])) == height * (1 + width)  # which, unlike those, insists on the checksum
