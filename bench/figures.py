"""A benchmark's rounds as a Markdown table with spreads, and as a plot."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

PLOTS = Path("bench-plots")
OURS, OTHERS = "#1f6fb2", "#a0a7ad"


def spread(values):
    """The median of the rounds, and their range."""

    def short(value):
        return f"{value:,.0f}" if value >= 100 or value == 0 else f"{value:#.3g}"

    middle = short(np.median(values))
    return middle if np.size(values) == 1 else f"{middle} ({short(min(values))}–{short(max(values))})"


def save(figure, name):
    PLOTS.mkdir(exist_ok=True)
    figure.savefig(PLOTS / f"{name}.png", dpi=90)
    print(f"\nPlot: {PLOTS / name}.png", flush=True)


def report(name, rows, title="", log=False):
    """`rows` is {row: {column: a number, or one for each round}}. Rows that name the engine are drawn in colour."""
    columns = list(dict.fromkeys(column for cells in rows.values() for column in cells))
    print(f"\n| {title} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for row, cells in rows.items():
        print(f"| {row} | {' | '.join(spread(cells[column]) if column in cells else '' for column in columns)} |")

    figure = Figure((3 + 2.2 * len(columns), 1.2 + 0.27 * len(rows)), layout="constrained")
    figure.suptitle(title)
    for axes, column in zip(figure.subplots(1, len(columns), sharey=True, squeeze=False)[0], columns, strict=True):
        for y, (row, cells) in enumerate(rows.items()):
            if column in cells:
                low, middle, high = np.percentile(cells[column], [0, 50, 100])
                colour = OURS if "engine" in row.lower() else OTHERS
                axes.barh(y, middle, xerr=[[middle - low], [high - middle]], color=colour, log=log)
        axes.set(xlabel=column, yticks=range(len(rows)), yticklabels=list(rows), ylim=(len(rows) - 0.4, -0.6))
        if log:
            axes.set_xlim(left=10 ** np.floor(np.log10(axes.get_xlim()[0])))
        axes.xaxis.set_major_formatter(lambda value, _: f"{value / 1000:g}k" if value >= 1000 else f"{value:g}")
        axes.tick_params(which="minor", labelbottom=False)
        axes.spines[["top", "right"]].set_visible(False)
    save(figure, name)
