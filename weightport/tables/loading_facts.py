"""The parts of a table that state facts: container, storage, conventions, settings, accepts and the like."""

from collections.abc import Collection
from typing import Any, get_args

from weightport.model import names
from weightport.model.architecture import NormKind
from weightport.model.convention_values import convention_value
from weightport.model.conventions import ALL_FIELDS, INPUT_FIELDS, INPUT_PRESETS, Conventions
from weightport.model.families import BODIES, NECKS
from weightport.model.settings import SPELLINGS, Setting
from weightport.named_tensors.entries import Entry
from weightport.tables.table import BuildKey, Facts

CONTAINERS = ("safetensors", "torch", "torch-legacy", "pickle", "pickle-py3", "npz", "mxnet", "keras-h5")
_STORAGE_CHOICES = {
    "order": ("computing", "by-depth"),
    "kernels": ("OIHW", "HWIO"),
    "linear": ("OI", "IO", "OI11", "11IO"),
    "flatten": ("CHW", "HWC"),
    "anchors": ("size-major", "ratio-major"),
    "deltas": ("xywh", "yxhw"),
    "statistics": ("kept", "folded"),
    "agnostic": ("shared", "repeated"),
}
_ASPECTS = [pair for body in BODIES for pair in body.ASPECTS.items()]
# None where any value may stand.
_ACCEPTS_CHOICES: dict[str, Collection[str] | None] = {
    "body": [body.NAME for body in BODIES],
    "neck": ["none", *(neck.NAME for neck in NECKS)],
    "heads": names.COMPONENTS[2:],
    "norm": get_args(NormKind),
    "bands": None,
    **{
        aspect: choices and [choice for other, more in _ASPECTS if other == aspect for choice in more or ()]
        for aspect, choices in _ASPECTS
    },
}


def _container(entry: Entry) -> dict[str, Any]:
    choices = {"format": CONTAINERS, "dtype": ("float32",), "root": None}
    parts = entry.entries([*choices, "metadata"])
    if "metadata" in parts:
        parts["metadata"].entries()
    return {key: part.text(choices[key]) if key in choices else part.value() for key, part in parts.items()}


def _storage(entry: Entry) -> dict[str, Any]:
    storage: dict[str, Any] = {}
    for key, part in entry.entries([*_STORAGE_CHOICES, "background", "biased", "biases_kept"]).items():
        if key == "background":
            layers = [name.pattern for name in names.NAMES if not name.pattern.endswith("}")]
            storage[key] = {name: at.text(("first", "last")) for name, at in part.entries(layers).items()}
        else:
            storage[key] = part.texts() if key.startswith("bias") else part.text(_STORAGE_CHOICES[key])
    return storage


def _checked(entry: Entry, name: str, value: Any) -> Any:
    try:
        return convention_value(name, value)
    except ValueError as error:
        entry.fail(str(error))


def _conventions(entry: Entry) -> dict[str, Any]:
    parts = entry.entries([*ALL_FIELDS, "input"])
    values: dict[str, Any] = {}
    if (given := parts.pop("input", None)) and given.is_mapping:
        parts |= given.entries(INPUT_FIELDS)
    elif given:
        values |= vars(INPUT_PRESETS[given.text(INPUT_PRESETS)])
    values |= {name: _checked(part, name, part.value()) for name, part in parts.items()}
    if len({"range", "mean", "std"} & set(values)) not in (0, 3):
        (given or entry).fail("range, mean and std depend on each other: give all three, or a preset.")
    return values


def _settings(entry: Entry) -> dict[str, Setting | None]:
    settings: dict[str, Setting | None] = {}
    for key, part in entry.entries([*ALL_FIELDS, *(f"input.{name}" for name in INPUT_FIELDS)]).items():
        name = key.removeprefix("input.")
        if _is_withdrawn(part):
            settings[name] = None
            continue
        fields = (
            part.entries(("key", "values", "spelling", "default", "takes_zero"))
            if part.is_mapping
            else {"key": part}
        )
        if "key" not in fields or not fields["key"].texts():
            part.fail(f"The setting {key} needs a `key`.")
        spellings = fields["values"].entries() if "values" in fields else {}
        setting = settings[name] = Setting(
            fields["key"].texts(),
            {_checked(spelt, name, value): spelt.value() for value, spelt in spellings.items()},
            fields["spelling"].text(SPELLINGS) if "spelling" in fields else "plain",
            fields["default"].value() if "default" in fields else None,
            fields["takes_zero"].value() if "takes_zero" in fields else name != "min_size",
        )
        if setting.spelling != "plain" and not isinstance(getattr(Conventions, name), tuple):
            part.fail(f"A spelling is for a list of numbers, and {name} is not one. Use `values`.")
    return settings


def _accepts(entry: Entry) -> dict[str, list[Any]]:
    return {
        key: [
            item.text(_ACCEPTS_CHOICES[key]) if _ACCEPTS_CHOICES[key] else item.value()
            for item in part.items()
        ]
        for key, part in entry.entries(_ACCEPTS_CHOICES).items()
    }


def _build(entry: Entry) -> dict[str, BuildKey]:
    keys = {}
    for key, part in entry.entries().items():
        fields = part.entries(("is", *BuildKey._fields[1:])) if part.is_mapping else {"is": part}
        text, values, default, omit = (
            fields[name].value() if name in fields else None for name in ("is", *BuildKey._fields[1:])
        )
        keys[key] = BuildKey(text, values or {}, default, omit)
    return keys


def _cautions(entry: Entry) -> dict[str, str | None]:
    return {
        name: None if _is_withdrawn(part) else part.text() for name, part in entry.entries(ALL_FIELDS).items()
    }


def _is_withdrawn(entry: Entry) -> bool:
    """With `none`, a `when:` block takes away what holds for the layout's other networks."""
    return not entry.is_mapping and entry.texts() == ("none",)


READERS = {
    "container": _container,
    "storage": _storage,
    "conventions": _conventions,
    "settings": _settings,
    "accepts": _accepts,
    "cautions": _cautions,
    "build": _build,
    "builds_only": _accepts,
    "adapts": lambda entry: dict.fromkeys(entry.texts(), True),
    "refuses": lambda entry: dict.fromkeys(entry.texts(), True),
}


def load_facts(parts: dict[str, Entry]) -> Facts:
    values: dict[str, Any] = {key: READERS[key](part) for key, part in parts.items() if key in READERS}
    return Facts(**values)
