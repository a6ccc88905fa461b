from collections.abc import Iterator

from engine import Node, Reading


class LongFixations(Node):
    takes = emits = (Reading,)
    columns = {"n_long": int}

    min_s: float = 0.5  # a setting in the graph file

    def process(self, reading: Reading) -> Iterator[Reading]:
        on_image = reading.fixations[reading.fixations["on_image"]]
        yield reading.with_columns(n_long=int((on_image["duration_s"] >= self.min_s).sum()))
