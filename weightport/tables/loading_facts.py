"""The parts of a table that state facts: container, storage, conventions, settings, accepts, cautions."""

from typing import Any

from weightport.model import names
from weightport.model.convention_values import convention_value
from weightport.model.conventions import ALL_FIELDS, INPUT_FIELDS, INPUT_PRESETS, Conventions
from weightport.model.settings import SPELLINGS, Setting
from weightport.named_tensors.entries import Entry
from weightport.tables.table import Facts

CONTAINERS = ("safetensors", "torch", "torch-legacy", "pickle", "pickle-py3", "npz", "mxnet", "keras-h5")
PREDICTORS = ("box.scores", "box.deltas", "mask.logits")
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
_ACCEPTS_CHOICES = {
    "body": ("resnet", "preact", "vgg"),
    "block": ("basic", "bottleneck", "plain"),
    "neck": ("none", "fpn", "c4"),
    "heads": names.HEADS,
}


def _container(entry: Entry) -> dict[str, Any]:
    choices = {"format": CONTAINERS, "dtype": ("float32",), "root": None}
    parts = entry.entries([*choices, "metadata"])
    if "metadata" in parts:
        parts["metadata"].entries()
    return {key: part.text(choices[key]) if key in choices else part.value() for key, part in parts.items()}


def _storage(entry: Entry) -> dict[str, Any]:
    storage: dict[str, Any] = {}
    for key, part in entry.entries([*_STORAGE_CHOICES, "background", "biased"]).items():
        if key == "background":
            storage[key] = {name: at.text(("first", "last")) for name, at in part.entries(PREDICTORS).items()}
        else:
            storage[key] = part.texts() if key == "biased" else part.text(_STORAGE_CHOICES[key])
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


def _settings(entry: Entry) -> dict[str, Setting]:
    settings = {}
    for key, part in entry.entries([*ALL_FIELDS, *(f"input.{name}" for name in INPUT_FIELDS)]).items():
        name = key.removeprefix("input.")
        fields = part.entries(("key", "values", "spelling", "default")) if part.is_mapping else {"key": part}
        if "key" not in fields or not fields["key"].texts():
            part.fail(f"The setting {key} needs a `key`.")
        spellings = fields["values"].entries() if "values" in fields else {}
        settings[name] = Setting(
            fields["key"].texts(),
            {_checked(spelt, name, value): spelt.value() for value, spelt in spellings.items()},
            fields["spelling"].text(SPELLINGS) if "spelling" in fields else "plain",
            fields["default"].value() if "default" in fields else None,
        )
        if settings[name].spelling != "plain" and not isinstance(getattr(Conventions, name), tuple):
            part.fail(f"A spelling is for a list of numbers, and {name} is not one. Use `values`.")
    return settings


def _accepts(entry: Entry) -> dict[str, list[Any]]:
    parts = entry.entries([*_ACCEPTS_CHOICES, "groups", "width_per_group", "blocks"])
    return {
        key: [i.text(_ACCEPTS_CHOICES[key]) if key in _ACCEPTS_CHOICES else i.value() for i in part.items()]
        for key, part in parts.items()
    }


def _cautions(entry: Entry) -> dict[str, str]:
    return {name: part.text() for name, part in entry.entries(ALL_FIELDS).items()}


READERS = {
    "container": _container,
    "storage": _storage,
    "conventions": _conventions,
    "settings": _settings,
    "accepts": _accepts,
    "cautions": _cautions,
}


def load_facts(parts: dict[str, Entry]) -> Facts:
    values: dict[str, Any] = {key: READERS[key](part) for key, part in parts.items() if key in READERS}
    return Facts(**values)
