"""The plots of a run or an evaluation, from plain numbers."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from weightport.files import replacing
from weightport.report.drawing import hex_colour

MOST_CLASSES_IN_LEGEND = 12
MOST_BARS = 60
LONGEST_NAME = 28
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # class names are text, with or without dollar signs
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "font.size": 9,
}


def plot_history(rows: Sequence[Mapping[str, float | None]], path: Path) -> None:
    """A panel for each loss, for the rate, and for each task's AP. `rows` are those of results.csv."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    panels = {name: [name] for name in columns if name.startswith("loss/")} | {"learning rate": ["lr"]}
    for name in columns:
        if "/AP" in name:
            panels.setdefault(f"{name.partition('/')[0]} AP", []).append(name)
    with _panels(path, len(panels), (3.2, 2.5)) as all_axes:
        for axes, (title, names) in zip(all_axes, panels.items(), strict=True):
            for number, name in enumerate(names):
                points = np.array([(row["step"], row[name]) for row in rows if row.get(name) is not None])
                steps, values = points.reshape(-1, 2).T
                marker = "o" if "/AP" in name or len(points) == 1 else ""
                label = name.partition("/")[2]
                axes.plot(steps, values, marker=marker, color=hex_colour(number), label=label, clip_on=False)
            axes.set(title=title.replace("loss/", "loss: "), xlabel="step", xlim=(0, None), ylim=(0, None))
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            if title.endswith(" AP"):
                axes.set_ylim(0, 100)
                axes.legend()


def plot_precision_recall(precision: Mapping[str, Mapping[str, np.ndarray]], path: Path) -> None:
    """precision: by task and class, in percent, at evenly spaced recalls."""
    with _panels(path, len(precision), (6, 4)) as all_axes:
        for axes, (task, curves) in zip(all_axes, precision.items(), strict=True):
            overlap = "OKS" if task == "keypoint" else "IoU"
            axes.set(title=f"{task}, at {overlap} 0.5", xlabel="recall", ylabel="precision")
            axes.set(xlim=(0, 100), ylim=(0, 101))
            named = len(curves) <= MOST_CLASSES_IN_LEGEND
            lines, labels = [], []
            for number, (name, curve) in enumerate(curves.items()):
                line = _plot_curve(axes, curve, hex_colour(number) if named else "0.8", 1.2)
                if named:
                    lines.append(line)
                    labels.append(f"{_short(name)}  {curve.mean():.1f}")
            if len(curves) > 1:
                mean = np.mean(list(curves.values()), axis=0)
                lines.append(_plot_curve(axes, mean, "black", 2.2))
                labels.append(f"all classes  {mean.mean():.1f}")
            if lines:
                axes.legend(lines, labels, title="AP50", loc="upper left", bbox_to_anchor=(1, 1))


def plot_per_class(per_class: Mapping[str, Mapping[str, float | None]], path: Path) -> None:
    """Bars of AP by task and class, best first. Of very many classes, the worst are shown."""
    bars = min(max(map(len, per_class.values())), MOST_BARS)
    with _panels(path, len(per_class), (5, 1.2 + 0.25 * bars)) as all_axes:
        for axes, (task, by_class) in zip(all_axes, per_class.items(), strict=True):
            scored = sorted((ap, name) for name, ap in by_class.items() if ap is not None)
            drawn = scored[:MOST_BARS]
            part = f", the worst {len(drawn)} of {len(scored)} classes" if len(drawn) < len(scored) else ""
            drawn_bars = axes.barh(range(len(drawn)), [ap for ap, _ in drawn], color=hex_colour(0))
            axes.bar_label(drawn_bars, fmt=" %.1f")
            axes.set_yticks(range(len(drawn)), [_short(name) for _, name in drawn])
            axes.set(title=f"{task} AP{part}", xlim=(0, 100))
            axes.grid(axis="y", visible=False)


@contextmanager
def _panels(path: Path, count: int, size: tuple[float, float]) -> Iterator[list[Axes]]:
    """Yield `count` axes of `size` inches each, then write them. No window or global backend is involved."""
    rows = math.ceil(count / 4)
    columns = math.ceil(count / rows)
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
        yield [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
        with replacing(path) as temporary:
            figure.savefig(temporary, format="png", dpi=110)


def _plot_curve(axes: Axes, curve: np.ndarray, colour: str, width: float) -> Line2D:
    return axes.plot(np.linspace(0, 100, len(curve)), curve, color=colour, linewidth=width)[0]


def _short(name: str) -> str:
    name = " ".join(name.encode("utf-8", "replace").decode().split())
    return name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"
