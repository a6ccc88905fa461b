"""Keeps LabStreamingLayer, which multicasts and listens on every interface by default, on this machine.

The Tobii bridge imports this file under Python 3.10, so it uses only the standard library and pylsl.
"""

import contextlib
import ipaddress
import re
import socket
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

import pylsl

# liblsl falls back to site-wide discovery on any mistake here, a `#` comment included.
# MulticastMinRTT is how long it waits before it asks the known peers.
# Each inlet and search takes a port of the range too, and an outlet that finds none free is never discovered.
_CONFIG = """[ports]
IPv6 = disable
PortRange = 128
[multicast]
ResolveScope = machine
ListenAddress = 127.0.0.1
[lab]
KnownPeers = {{{peers}}}
[tuning]
MulticastMinRTT = 0.05
[log]
level = -3
"""
_HOST = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")


def check_hosts(hosts: Sequence[str]) -> None:
    """Raise ValueError unless each entry names one machine, and so cannot change the configuration."""
    if isinstance(hosts, str):
        raise ValueError(f"Hosts must be a list, such as [{hosts!r}].")
    for host in hosts:
        single = bool(_HOST.fullmatch(host))
        if single and host.replace(".", "").isdigit():
            try:
                address = ipaddress.IPv4Address(host)
                single = not (address.is_multicast or address.is_reserved or address.is_unspecified)
            except ValueError:
                single = False
        if not single:
            raise ValueError(f"Host {host!r} is not one machine's name or IPv4 address. Give it with no port.")


def confine_lsl(hosts: Sequence[str] = ()) -> None:
    """Look for streams only on this machine and on `hosts`. Must come before the process's first LSL call."""
    check_hosts(hosts)
    pylsl.set_config_content(_CONFIG.format(peers=", ".join(["127.0.0.1", *hosts])))


def private_outlet(info: pylsl.StreamInfo, max_buffered: int = 360) -> pylsl.StreamOutlet:
    """An outlet that only this machine can read, or OSError.

    liblsl has no setting for that, so its sockets are tied to the loopback device once it has opened them.
    Only Linux allows this. Elsewhere it is the firewall's job, which `engine doctor` checks.
    """
    outlet = pylsl.StreamOutlet(info, max_buffered=max_buffered)
    if sys.platform == "linux":
        header = ElementTree.fromstring(outlet.get_info().as_xml())
        try:
            for version, family in ((4, socket.AF_INET), (6, socket.AF_INET6)):
                for use, kind in (("data", socket.SOCK_STREAM), ("service", socket.SOCK_DGRAM)):
                    if port := int(header.findtext(f"v{version}{use}_port") or 0):
                        _tie_to_loopback(family, kind, port)
        except OSError as error:
            # liblsl can crash when an outlet is closed on a silent connection. Left open, it never gets a sample.
            outlet.obj = None
            raise OSError(f"Stream {info.name()!r} cannot be kept from other hosts: {error}") from None
    return outlet


if sys.platform == "linux":

    def _tie_to_loopback(family: int, kind: int, port: int) -> None:
        table = ("tcp" if kind == socket.SOCK_STREAM else "udp") + ("6" if family == socket.AF_INET6 else "")
        tied = False
        for own in _own_sockets():
            if (own.family, own.type) == (family, kind) and own.getsockname()[1] == port:
                # Since Linux 5.7 this needs no root, unless the socket is tied already.
                if not own.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16):
                    own.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                tied = True
        if not tied:
            raise OSError(f"its socket on {table} port {port} was not found.")
        # The port was open for a moment, and a connection that began then would outlive the tie.
        if kind == socket.SOCK_STREAM and _has_outside_peer(table, port):
            raise OSError("one connected while it was opening. Start again.")

    def _own_sockets() -> Iterator[socket.socket]:
        for link in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(OSError):  # another thread has closed it
                if str(link.readlink()).startswith("socket:"):
                    with socket.socket(fileno=socket.dup(int(link.name))) as copy:
                        yield copy

    def _has_outside_peer(table: str, port: int) -> bool:
        for line in Path("/proc/self/net", table).read_text().splitlines()[1:]:
            _, local, remote, state, *_ = line.split()
            # Established, half open or half closed: each could still be sent samples.
            if int(local.split(":")[1], 16) == port and state in ("01", "03", "08"):
                words = re.findall("........", remote.split(":")[0])
                peer = ipaddress.ip_address(b"".join(int(w, 16).to_bytes(4, sys.byteorder) for w in words))
                if not peer.is_loopback:
                    return True
        return False
