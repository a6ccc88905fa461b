"""A mask as an 8-bit PNG, at a cost that follows the lesion's height rather than the image's.

A general encoder spends most of a radiograph's time budget on compressing blank rows.
"""

import struct
import zlib

import numpy as np

from engine.arrays import Bools

BAND_ROWS = 32
_ADLER_BASE = 65_521


def encode(mask: Bools) -> bytes:
    """White (255) on black. Each band of rows is deflated on its own, so one blank band serves for all."""
    height, width = mask.shape
    rows = np.zeros((BAND_ROWS, 1 + width), np.uint8)  # each starts with its filter type: none
    deflater = zlib.compressobj(1, wbits=-15, strategy=zlib.Z_RLE)

    def deflate(count: int) -> bytes:
        return deflater.compress(rows[:count].data) + deflater.flush(zlib.Z_FULL_FLUSH)

    blank, parts, checksum = deflate(BAND_ROWS), [b"\x78\x01"], 1
    for top in range(0, height, BAND_ROWS):
        band = mask[top : top + BAND_ROWS]
        if len(band) == BAND_ROWS and not band.any():
            parts.append(blank)
            high, low = divmod(checksum, 1 << 16)  # Adler-32: each zero adds the low half to the high one
            checksum = (high + rows.size * low) % _ADLER_BASE << 16 | low
        else:
            np.multiply(band, np.uint8(255), out=rows[: len(band), 1:])
            parts.append(deflate(len(band)))
            checksum = zlib.adler32(rows[: len(band)].data, checksum)
    pixels = b"".join([*parts, deflater.flush(), checksum.to_bytes(4)])
    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + _chunk(b"IHDR", header) + _chunk(b"IDAT", pixels) + _chunk(b"IEND", b"")


def _chunk(kind: bytes, data: bytes) -> bytes:
    return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)
