"""The least that a viewer of your own sends. Start `engine run` on a graph with `use: lsl`, then this."""

import json
import sys
import time

import pylsl

from nodes.sources.network import confine_lsl, private_outlet

confine_lsl()  # or LSL would announce the stream to the whole network
name = sys.argv[1] if len(sys.argv) > 1 else "ReadingEvents"
outlet = private_outlet(pylsl.StreamInfo(name, "Markers", 1, pylsl.IRREGULAR_RATE, "string", "my-viewer"))


def send(event, **keys):
    """Call it right after the change has reached the screen."""
    outlet.push_sample([json.dumps({"event": event, **keys})], pylsl.local_clock())


input("Press Enter when the engine says ready. ")  # what is sent before it listens is lost
# An image of 2000 x 2000 pixels, drawn 1000 wide with its top left corner at (460, 40).
send("image_on", image_id="case-017", reader_id="R01", size_px=[2000, 2000], rect_px=[460, 40, 1000, 1000])
time.sleep(0.5)
# The reader zooms to one screen pixel per image pixel, with the image's corner at (-40, -460).
send("view", to_image=[1, 0, 40, 0, 1, 460])
time.sleep(0.5)
send("image_off", label=1)
time.sleep(0.5)  # an outlet that closes drops what it has not sent
