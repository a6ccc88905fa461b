"""The bare transport: an LSL inlet, and one ZeroMQ hop that carries each sample as raw bytes."""

import struct
import sys

import pylsl
import zmq

from nodes.sources.network import confine_lsl

confine_lsl()
name, address = sys.argv[1:]
inlet = pylsl.StreamInlet(pylsl.resolve_byprop("name", f"gaze-{name}")[0], max_chunklen=1)
inlet.open_stream()
socket = zmq.Context().socket(zmq.PUB)
socket.bind(address)
print("ready", flush=True)
while True:
    sample, t_s = inlet.pull_sample()
    socket.send(struct.pack("ddd", t_s, *sample))
