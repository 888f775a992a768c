"""Print AP tables for `finetune` and `evaluate`."""

from collections.abc import Mapping

from weightport.cli.terminal import Terminal

MOST_CLASSES_SHOWN = 20
_COLUMNS = ("AP", "AP50", "AP75", "APs", "APm", "APl", "F1")

_ByTask = Mapping[str, Mapping[str, float | None]]


def show_metrics(terminal: Terminal, metrics: _ByTask, per_class: _ByTask, *, by_class: bool = True) -> None:
    """A dash stands where there was nothing to find."""
    columns = [name for name in _COLUMNS if any(name in values for values in metrics.values())]
    rows = [[task, *(shown(values.get(name)) for name in columns)] for task, values in metrics.items()]
    terminal.table(rows, header=["", *(f"{name:>5}" for name in columns)])
    classes = [name for name, ap in per_class["box"].items() if ap is not None]
    if len(classes) < 2 or not by_class:
        return
    terminal.line()
    rows = [[name, *(shown(values[name]) for values in per_class.values())] for name in classes]
    terminal.table(rows[:MOST_CLASSES_SHOWN], header=["class", *(f"{task} AP" for task in per_class)])
    if len(classes) > MOST_CLASSES_SHOWN:
        terminal.line(f"  and {len(classes) - MOST_CLASSES_SHOWN} more in per_class.csv")


def shown(value: float | None) -> str:
    return f"{'-':>5}" if value is None else f"{value:5.1f}"
