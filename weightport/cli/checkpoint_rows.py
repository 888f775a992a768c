"""Table rows of tensor counts and conventions, which `inspect` and `convert` both print."""

from collections.abc import Collection, Mapping

from weightport.model.convention_values import as_text
from weightport.model.conventions import INPUT_FIELDS, Conventions

_SOURCES = {
    "flag": "from a flag",
    "config": "from --config",
    "embedded": "stored in the file",
    "beside": "from the config beside it",
    "assumed": "assumed",
}
_OFTEN_CHANGED = ("min_size", "max_size", "anchor_sizes", "anchor_ratios", "box_weights")


def tensor_summary(
    components: Mapping[str, tuple[int, int]], dropped: Mapping[str, int]
) -> list[tuple[str, str]]:
    counts = ", ".join(f"{name} {found}/{needed}" for name, (found, needed) in components.items())
    rows = [("tensors", counts.removeprefix("tensors "))]
    if dropped:
        rows.append(("", ", ".join(f"{reason} dropped ({count})" for reason, count in dropped.items())))
    return rows


def convention_rows(conventions: Conventions, names: Collection[str]) -> list[tuple[str, str]]:
    """The input, then each other convention, with where each came from."""
    given, sources = conventions.input, {name: _SOURCES[conventions.source_of(name)] for name in names}
    order, _, scale = str(given).partition(", ")
    rows = [("order", f"{order}  [{sources['order']}]"), ("scale", f"{scale}  [{sources['mean']}]")]
    others = (name for name in names if name not in INPUT_FIELDS)
    return rows + [(name, f"{as_text(getattr(conventions, name))}  [{sources[name]}]") for name in others]


def assumed_rows(conventions: Conventions, names: Collection[str]) -> list[tuple[str, str]]:
    """For a detector: those of its settings that models often change, and that nothing stated."""
    assumed = [name for name in _OFTEN_CHANGED if name in names and conventions.source_of(name) == "assumed"]
    if not assumed:
        return []
    rows = [("", f"{name} {as_text(getattr(conventions, name))}") for name in assumed]
    others = sum(conventions.source_of(name) == "assumed" for name in names) - len(assumed)
    advice = "If the model was built otherwise, give its --config, or --set NAME=VALUE."
    return [
        ("assumed", "these settings, which no tensor shows:"),
        *rows,
        ("", f"and {others} more, which `inspect` lists. {advice}"),
    ]
