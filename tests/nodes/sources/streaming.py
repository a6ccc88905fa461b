import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

from engine.messages import Gaze, Sample, join_gaze


@contextlib.contextmanager
def streaming(source):
    """The messages that the source has emitted so far."""
    emitted, stop = [], threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(source.stream, emitted.append, stop)
        try:
            yield emitted
        finally:
            stop.set()
    running.result()


def gaze_in(messages):
    return list(join_gaze(message for message in messages if isinstance(message, Gaze | Sample)))
