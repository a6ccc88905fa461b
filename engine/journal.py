"""The journal file: a header, then a session's raw input in the order in which it arrived.

After the magic line, each record is its length and CRC-32 (two little-endian uint32) and MessagePack.
"""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from engine import wire
from engine.errors import UserError
from engine.graph import Graph
from engine.messages import Input

FORMAT_VERSION = 1
MAX_RECORD_BYTES = 256 << 20
_MAGIC = b"gaze journal %d\n" % FORMAT_VERSION
_FRAME = struct.Struct("<II")


class Header(msgspec.Struct):
    """All that a replay needs to give the same rows."""

    session_id: str
    created: str  # ISO 8601
    engine_version: str
    origin: str
    graph: Graph
    gathered: dict[str, Any]  # by node: models and reader baselines


def record(message: object) -> bytes:
    data = wire.encode(message)
    return _FRAME.pack(len(data), zlib.crc32(data)) + data


def opening(header: Header) -> bytes:
    return _MAGIC + record(header)


def read(path: Path) -> tuple[Header, Iterator[Input]]:
    return header(path), (message for message, _ in follow(path))


def header(path: Path) -> Header:
    with path.open("rb") as file:
        found: Header = wire.decoder(Header).decode(_read_opening(file, path))
    return found


def follow(path: Path, position: int = 0) -> Iterator[tuple[Input, int]]:
    """Each input so far, with the position after it, from which a later call can go on once the file has grown.

    A tail that is still being written, or that a crash tore off, ends them quietly; other damage does not.
    """
    decode = wire.decoder(Input).decode
    with path.open("rb") as file:
        file.seek(position)
        if not position:
            _read_opening(file, path)
        while (data := _read_record(file, path)) is not None:
            yield decode(data), file.tell()


def _read_opening(file: BinaryIO, path: Path) -> bytes:
    if file.readline(64) != _MAGIC or (data := _read_record(file, path)) is None:
        raise UserError(
            f"{path.name} is not a journal of format {FORMAT_VERSION}. If a newer engine wrote it, upgrade this one."
        )
    return data


def _read_record(file: BinaryIO, path: Path) -> bytes | None:
    start, frame = file.tell(), file.read(_FRAME.size)
    if len(frame) < _FRAME.size:
        return None
    size, checksum = _FRAME.unpack(frame)
    if 0 < size <= MAX_RECORD_BYTES:
        if len(data := file.read(size)) < size:  # its rest may arrive at any moment, and is then no damage
            return None
        if zlib.crc32(data) == checksum:
            return data
    if file.read(1 << 20).strip(b"\0"):  # after a power cut, a file may end in zeros
        raise UserError(f"{path.name} is damaged at byte {start}. Restore it from a backup.")
    return None
