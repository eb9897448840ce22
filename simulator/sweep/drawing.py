"""What all plots share: a figure, and a line with the spread over seeds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from omuaa.files import replacing

NO_MATPLOTLIB = "Plots need matplotlib. Run: pip install 'omuaa[plots]'"
_LEGEND_COLUMN_CHARACTERS = 50  # that fit under one panel


def can_draw() -> bool:
    return find_spec("matplotlib") is not None


@contextmanager
def panels(path: Path, count: int) -> Iterator[Sequence[Any]]:
    """Yields axes side by side, and saves them with one legend beneath."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # Labels hold users' text, where a dollar sign is a dollar sign.
    style: Any = {"axes.grid": True, "grid.alpha": 0.3, "text.parse_math": False}
    with rc_context(style):
        figure = Figure(figsize=(max(4.2 * count, 6.4), 4.2), layout="constrained")
        axes = list(figure.subplots(1, count, squeeze=False)[0])
        yield axes
        lines = {line.get_label(): line for panel in axes for line in panel.get_lines()}
        named = {str(name): line for name, line in lines.items() if not str(name).startswith("_")}
        if named:
            room = max(count, 1.5) * _LEGEND_COLUMN_CHARACTERS
            columns = max(1, int(room // (max(map(len, named)) + 8)))
            figure.set_figheight(4 + 0.22 * -(-len(named) // columns))
            figure.legend(named.values(), named, loc="outside lower center", ncols=columns)
        with replacing(path) as file:
            figure.savefig(file, format="png", dpi=80)


def log_axis(axis: Any) -> None:
    """Logarithmic, with plain numbers as labels."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    getattr(axis.axes, f"set_{axis.axis_name}scale")("log")
    low, high = sorted(axis.get_view_interval())
    decades = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
    axis.set_major_locator(decades if high > 8 * low else MaxNLocator(5, steps=[1, 2, 5]))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def band(panel: Any, x: Sequence[Any], seeds: Sequence[Sequence[float]], **style: Any) -> None:
    """The mean at each x, with the range over seeds shaded. `seeds` has one list an x."""
    low, mean, high = (
        [float(reduce(values)) if len(values) else np.nan for values in seeds]
        for reduce in (np.min, np.mean, np.max)
    )
    (line,) = panel.plot(x, mean, **style)
    panel.fill_between(x, low, high, color=line.get_color(), alpha=0.18, linewidth=0)


def curve(panel: Any, x: Sequence[int], seeds: Sequence[Sequence[Any]], **style: Any) -> None:
    """`seeds` has one series a seed. The curve ends where the first of them does."""
    points = [[value for value in at if value is not None] for at in zip(*seeds, strict=False)]
    if any(points):
        band(panel, x[: len(points)], points, marker="o" if len(points) == 1 else "", **style)
