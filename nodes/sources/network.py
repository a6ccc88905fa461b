"""Keeps LabStreamingLayer, which multicasts by default, on this machine."""

from collections.abc import Sequence

import pylsl

# liblsl falls back to site-wide discovery on any mistake here, a `#` comment included.
_CONFIG = """[ports]
IPv6 = disable
[multicast]
ResolveScope = machine
ListenAddress = 127.0.0.1
[lab]
KnownPeers = {{{peers}}}
[log]
level = -2
"""


def confine_lsl(hosts: Sequence[str] = ()) -> None:
    """Look for streams only on this machine and on `hosts`. Must come before the process's first LSL call."""
    pylsl.set_config_content(_CONFIG.format(peers=", ".join(["127.0.0.1", *hosts])))
