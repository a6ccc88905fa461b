"""Run under `unshare -rn`: opens outlets here, and prints what a second network namespace gets from them."""

import ctypes
import json
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pylsl

from nodes.sources.network import confine_lsl, private_outlet

HERE, THERE = "192.0.2.1", "192.0.2.2"


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def info(name):
    return pylsl.StreamInfo(name, "Gaze", 1, 0, "float32", name)


def data_port(outlet):
    return int(ElementTree.fromstring(outlet.get_info().as_xml()).findtext("v4data_port"))


def other_host():
    print("null", flush=True)
    input()
    ip("link set lo up", f"address add {THERE}/24 dev there", "link set there up")
    confine_lsl([HERE])
    print("null", flush=True)
    held = []
    for line in sys.stdin:
        if port := json.loads(line):
            held.append(socket.socket())
            answer = held[-1].connect_ex((HERE, port)) == 0
        else:
            pylsl.resolve_byprop("name", "plain", timeout=30)
            answer = sorted(stream.name() for stream in pylsl.resolve_streams(1))
        print(json.dumps(answer), flush=True)


def this_host():
    other = subprocess.Popen(
        ["unshare", "-n", sys.executable, __file__, "other"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )

    def ask(port=None):
        other.stdin.write(f"{json.dumps(port)}\n".encode())
        other.stdin.flush()
        return json.loads(other.stdout.readline())

    other.stdout.readline()
    ip(f"link add here type veth peer name there netns {other.pid}")
    ip("link set lo up", f"address add {HERE}/24 dev here", "link set here up")
    ask()
    # Give up every capability, as a reader's account has none.
    assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0

    confine_lsl()
    plain, private = pylsl.StreamOutlet(info("plain")), private_outlet(info("private"))
    seen = {"found": ask(), "plain": ask(data_port(plain)), "private": ask(data_port(private))}

    inlet = pylsl.StreamInlet(pylsl.resolve_byprop("name", "private", timeout=30)[0])
    inlet.open_stream(30)
    private.push_sample([7])
    seen["local"] = inlet.pull_sample(30)[0]

    class Raced(pylsl.StreamOutlet):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            assert ask(data_port(self))

    pylsl.StreamOutlet = Raced
    try:
        private_outlet(info("raced"))
    except OSError as error:
        seen["raced"] = str(error)
    other.communicate()
    print(json.dumps(seen))


if __name__ == "__main__":
    other_host() if sys.argv[1:] else this_host()
