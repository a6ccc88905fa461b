"""Times pymovements' array functions. Each line of input is `ivt|idt HZ DEGREES.npy`, and is answered in seconds."""

import sys
import time

import numpy as np
from pymovements.events import idt, ivt
from pymovements.transforms.numpy import pos2vel

for line in sys.stdin:
    detector, rate, path = line.strip().split(" ", 2)
    xy_deg, hz = np.load(path), int(rate)
    started = time.perf_counter()
    if detector == "ivt":
        ivt(pos2vel(xy_deg, sampling_rate=hz), minimum_duration=round(0.06 * hz), velocity_threshold=30)
    else:
        idt(xy_deg, minimum_duration=round(0.1 * hz), dispersion_threshold=1)
    print(time.perf_counter() - started, flush=True)
