"""ZeroMQ CURVE keys: making them, and opening a socket only to those who hold a listed one."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import zmq
from zmq.utils import z85

from engine.errors import UserError

MAX_KEY_FILE_BYTES = 4096
_KEY = re.compile(b"[%s]{40}" % re.escape(z85.Z85CHARS))
_MAKE = "`engine keys NAME` makes one."


def make(name: Path) -> tuple[Path, Path]:
    """Write NAME.key and NAME.key_secret, in the format of `zmq.auth.load_certificate`."""
    public_path, secret_path = Path(f"{name}.key"), Path(f"{name}.key_secret")
    for path in public_path, secret_path:
        if path.exists():
            raise UserError(f"{path} exists already. Choose another name, or delete the old pair first.")
    public, secret = zmq.curve_keypair()
    text = b'metadata\ncurve\n    public-key = "%s"\n' % public
    name.parent.mkdir(parents=True, exist_ok=True)
    # pyzmq's own writer would leave the secret readable by every account.
    with open(secret_path, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(text + b'    secret-key = "%s"\n' % secret)
    public_path.write_bytes(text)
    return public_path, secret_path


def load(key: str, subscribers: list[str], study: Path) -> tuple[bytes, set[bytes]]:
    """Our secret key, and the public keys that may subscribe. No error repeats a setting: it may be a pasted key."""
    if not subscribers:
        raise UserError(f"Setting 'subscribers' is empty. List the NAME.key file of each who may subscribe. {_MAKE}")
    _, secret = _read(key, "Setting 'key'")
    if secret is None:
        raise UserError("Setting 'key' names a public key. Name the .key_secret file beside it.")
    if Path(key).resolve().is_relative_to(study.resolve()):
        raise UserError("Setting 'key' names a file in the study, and studies get copied. Move it out of there.")
    return secret, {_read(path, f"Entry {n} of 'subscribers'")[0] for n, path in enumerate(subscribers, 1)}


def _read(name: str, where: str) -> tuple[bytes, bytes | None]:
    from zmq.auth import load_certificate

    try:
        if Path(name).is_file() and Path(name).stat().st_size <= MAX_KEY_FILE_BYTES:
            public, secret = load_certificate(name)
            if _KEY.fullmatch(public) and _KEY.fullmatch(secret or public):
                return public, secret
    except (OSError, ValueError):
        pass
    raise UserError(f"{where} must be the path of a key file that this account can read. {_MAKE}")


class Gate:
    """Encrypts a socket that is not yet bound, and admits listed keys (ZeroMQ RFC 27).

    libzmq admits any key while no handler is bound. pyzmq's handler is a thread that could end before the
    socket does; this one is a socket of the same context, and while it is not served nobody gets in.
    """

    def __init__(self, socket: zmq.Socket[bytes], secret: bytes, admitted: set[bytes]) -> None:
        self._admitted = {z85.decode(key) for key in admitted}
        self._requests = socket.context.socket(zmq.REP)
        self._requests.linger = 0
        self._requests.bind("inproc://zeromq.zap.01")
        socket.curve_secretkey, socket.curve_server = secret, True
        socket.maxmsgsize = MAX_KEY_FILE_BYTES  # a peer sends only its handshake and its topics

    def serve(self) -> Iterator[str]:
        """Answer those who wait, and give the address of each who is refused."""
        for _ in range(16):  # so that a flood cannot hold up the recording
            if not self._requests.poll(0):
                return
            version, request, _domain, address, _identity, _mechanism, key = self._requests.recv_multipart()
            self._requests.send_multipart([version, request, b"200" if key in self._admitted else b"400", *[b""] * 3])
            if key not in self._admitted:
                yield address.decode(errors="replace")
