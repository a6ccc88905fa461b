"""A simulated tracker and viewer in one process, a contestant in others, and a subscriber in this one."""

import contextlib
import multiprocessing
import os
import socket
import struct
import subprocess
import time
from dataclasses import dataclass, field

import msgspec
import numpy as np
import psutil
import pylsl
import zmq

from engine.messages import Event, Gaze
from nodes.simulation.session import simulate
from nodes.sources.network import confine_lsl
from tests.helpers import SCREEN, Tracker, image_on


def simulated_gaze(rate_hz, seconds, seed=0):
    """(n, 2) screen pixels, with saccades, noise and blinks."""
    messages = simulate(SCREEN, n_readings=int(seconds / 4) + 1, rate_hz=rate_hz, seed=seed)
    eyes_px = np.concatenate([message.eyes_px for message in messages if isinstance(message, Gaze)])
    return eyes_px.mean(axis=1)[: int(rate_hz * seconds)]


def send(pipe, rate_hz, seconds, reading_s, seed):
    """Each sample is stamped as it is pushed. Images end at moments that have nothing to do with the gaze."""
    confine_lsl()
    tracker, rng = Tracker(rate_hz), np.random.default_rng(seed)
    samples = simulated_gaze(rate_hz, seconds, seed).tolist()
    pipe.send(tracker.id)
    pipe.recv()
    start_s = pylsl.local_clock()
    tracker.send(image_on(start_s))
    off_s = start_s + reading_s
    for number, sample in enumerate(samples):
        due_s = start_s + number / rate_hz
        if off_s <= due_s and off_s < start_s + seconds - 0.3:
            time.sleep(max(off_s - pylsl.local_clock(), 0))
            tracker.send(Event.of(pylsl.local_clock(), "image_off"))
            tracker.send(image_on(pylsl.local_clock()))
            off_s += reading_s * rng.uniform(0.7, 1.3)
        time.sleep(max(due_s - pylsl.local_clock(), 0))
        tracker.gaze.push_sample(sample, pylsl.local_clock())
    pipe.send("sent")
    pipe.recv()


@dataclass
class Result:
    ready_s: float = 0.0
    cpu_share: float = 0.0  # of one core, over all the contestant's processes
    pushed_s: list = field(default_factory=list)  # of each sample that arrived
    sample_s: list = field(default_factory=list)  # its latency
    readings: list = field(default_factory=list)  # (image_off, arrival)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"tcp://127.0.0.1:{server.getsockname()[1]}"


def family(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def cpu_s(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


@contextlib.contextmanager
def launched(command):
    """Gives the process once it has said `ready`, and what it said until then."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"PYTHONUNBUFFERED": "1"}
    ) as process:
        try:
            said = ""
            while "ready" not in said:
                said += (line := process.stdout.readline())
                assert line, f"{command} ended early:\n{said}"
            yield process, said
        finally:
            processes = family(process)
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=10)
            for leftover in psutil.wait_procs(processes, timeout=0.5)[1]:
                leftover.kill()


def measure(command_for, rate_hz, seconds, reading_s, seed=0, meanwhile=contextlib.nullcontext):
    """`command_for(stream id, address)` gives the contestant's command; `meanwhile(its output)` a bystander."""
    pipe, far_end = multiprocessing.Pipe()
    sender = multiprocessing.get_context("spawn").Process(
        target=send, args=(far_end, rate_hz, seconds, reading_s, seed), daemon=True
    )
    sender.start()
    address, result, heard = free_address(), Result(), []
    command = command_for(pipe.recv(), address)
    began_s = time.perf_counter()
    with launched(command) as (process, said), zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
        result.ready_s = time.perf_counter() - began_s
        subscriber.rcvtimeo = 700
        subscriber.subscribe("")
        subscriber.connect(address)
        with meanwhile(said):
            time.sleep(1.5)
            processes = family(process)
            before_s = cpu_s(processes)
            pipe.send("go")
            with contextlib.suppress(zmq.Again):
                while True:
                    first = subscriber.recv()
                    body = subscriber.recv() if len(first) < 24 else None  # a topic, or bare bytes
                    heard.append((pylsl.local_clock(), first, body))
            result.cpu_share = (cpu_s(processes) - before_s) / seconds
    pipe.recv()
    pipe.send("end")
    sender.join()
    for arrived_s, first, body in heard:
        if first == b"reading":
            result.readings.append((msgspec.json.decode(body)["end_s"], arrived_s))
        elif first == b"gaze" or body is None:
            stamps_s = msgspec.json.decode(body)["t_s"] if body else struct.unpack("ddd", first)[:1]
            result.pushed_s += stamps_s
            result.sample_s += [arrived_s - t_s for t_s in stamps_s]
    return result
