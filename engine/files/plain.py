"""The project's own sample table: `t_s,x_px,y_px`, and optionally `image_id` and `reader_id`."""

from collections.abc import Iterator

import numpy as np

from engine.files.recording import UNIT_SUFFIX, Recording, Request
from engine.files.samples import Piece, Shown, sample_recording
from engine.files.table import Table, runs

TIME = ("t_s", f"(t|time|timestamp|time_stamp){UNIT_SUFFIX}")


def is_samples(table: Table) -> bool:
    return bool(table.find("[xy]_px") or (table.has("x", "y") and table.find(*TIME)))


def read_samples(request: Request, table: Table) -> Recording:
    if not table.find("[xy]_px"):
        raise request.error(
            "the columns `x` and `y` name no unit or origin. Samples need `x_px` and `y_px`, in screen pixels "
            "from the top left; a table of fixations needs `image_id` and `duration_s`."
        )
    time, x, y = table.need("t_s", *TIME), table.need("x_px"), table.need("y_px")
    image, reader = table.find("image_id"), table.find("reader_id")
    per_second, screen = request.per_second(time), request.geometry()

    def pieces() -> Iterator[Piece]:
        in_pixels = False
        for chunk in table.chunks([time, x, y, image, reader]):
            t_s, eyes_px = chunk.numbers(time, required=True) / per_second, chunk.points(x, y)
            if not in_pixels:
                sizes = np.abs(eyes_px[np.isfinite(eyes_px) & (eyes_px != np.round(eyes_px))])
                in_pixels = bool((np.abs(eyes_px) > 2).mean() > 0.05)
                if len(sizes) >= 10 and not in_pixels:
                    raise request.error(
                        "`x_px` and `y_px` lie between 0 and 1, like shares of the screen. "
                        "Multiply them by the screen's width and height in pixels."
                    )
            if not image and not reader:
                yield Piece(t_s, eyes_px, Shown(table.text.stem))
                continue
            images, readers = chunk.ids(image), chunk.ids(reader)
            for run in runs(len(chunk), images, readers):
                image_id = images[run.start].as_py() if image else table.text.stem
                yield Piece(t_s[run], eyes_px[run], Shown(image_id, readers[run.start].as_py()))

    return sample_recording("plain samples", request, table.text, screen, pieces)
