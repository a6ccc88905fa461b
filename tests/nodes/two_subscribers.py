"""Run under `unshare -rn`, in a folder with a graph and keys: prints who hears the engine from a second namespace."""

import json
import subprocess
import sys

import zmq
import zmq.auth

HERE, THERE = "192.0.2.1", "192.0.2.2"


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def other_host():
    print(flush=True)
    address, context, sockets = input(), zmq.Context(), {}
    ip(f"address add {THERE}/24 dev there", "link set there up")
    for name in "none", "stranger", "analyst":
        sockets[name] = socket = context.socket(zmq.SUB)
        if name != "none":
            socket.curve_publickey, socket.curve_secretkey = zmq.auth.load_certificate(f"{name}.key_secret")
            socket.curve_serverkey = zmq.auth.load_certificate("station.key")[0]
        outcomes = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        monitor = socket.get_monitor_socket(outcomes)
        socket.subscribe("reading")
        socket.connect(address)
        assert monitor.poll(60_000)
    assert sockets["analyst"].poll(60_000)
    print(json.dumps({name: socket.poll(0) and socket.recv_string() for name, socket in sockets.items()}), flush=True)
    context.destroy(0)


def this_host():
    from tests.helpers import Running

    command = ["unshare", "-n", sys.executable, __file__, "other"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as other:
        other.stdout.readline()
        ip(f"link add here type veth peer name there netns {other.pid}")
        ip("link set lo up", f"address add {HERE}/24 dev here", "link set here up")
        with Running("graph.yaml", "--publish", f"tcp://{HERE}:*") as run:
            heard = json.loads(other.communicate(run.wait_for("Publishing on").split()[-1] + "\n")[0])
            assert run.stop() == 0, run.output
    print(json.dumps({"heard": heard, "output": run.output}))


if __name__ == "__main__":
    other_host() if sys.argv[1:] else this_host()
