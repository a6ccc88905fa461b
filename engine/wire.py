"""Messages as MessagePack, for sockets and the journal. Arrays travel as their raw bytes; nothing is pickled."""

import functools
from typing import Any

import msgspec
import numpy as np

from engine.messages import BLINK, FIXATION, SACCADE, TRAIL

_RECORDS = {"fixation": FIXATION, "trail": TRAIL, "saccade": SACCADE, "blink": BLINK}
_NAMES = {dtype.names: name for name, dtype in _RECORDS.items()}
_ARRAY = msgspec.msgpack.Decoder(tuple[str, tuple[int, ...], bytearray])


def _encode_numpy(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray) or value.dtype.hasobject:
        raise TypeError(f"a message holds a {type(value).__name__}; use plain data or numeric arrays")
    name = _NAMES[value.dtype.names] if value.dtype.names else value.dtype.str
    return msgspec.msgpack.Ext(0, msgspec.msgpack.encode((name, value.shape, value.tobytes())))


def _decode_array(_code: int, data: memoryview) -> object:
    name, shape, buffer = _ARRAY.decode(data)  # writable: numba would compile anew for read-only arrays
    try:
        return np.frombuffer(buffer, _RECORDS.get(name, name)).reshape(shape)
    except (TypeError, SyntaxError, OverflowError) as error:  # like every other malformed message
        raise ValueError("a message holds a malformed array") from error


encode = msgspec.msgpack.Encoder(enc_hook=_encode_numpy).encode


@functools.cache
def decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, ext_hook=_decode_array, dec_hook=lambda _kind, value: value)
