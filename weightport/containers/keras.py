"""Read Keras's .h5, .weights.h5 and .keras, and write .h5. Tensors are named `layer/variable`."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from weightport.containers import refusals
from weightport.containers.arrays import Contents, loaded
from weightport.containers.byte_range import ByteRange, parse_json
from weightport.containers.hdf5 import Tree, read_tree
from weightport.containers.paths import looks_like_weights
from weightport.containers.zips import Archive
from weightport.model.tensors import Tensor

# Keras 1 put the layer's name before these. Its "std" holds the variance.
_OLDEST_VARIABLES = {
    "W": "kernel",
    "b": "bias",
    "running_mean": "moving_mean",
    "running_std": "moving_variance",
}
_LAYER_LISTS = ("layers", "_layer_checkpoint_dependencies")
_ATTRIBUTE_BYTES = 64_000  # an HDF5 attribute must fit in 64 KiB, so Keras splits long lists


def read_hdf5(source: ByteRange, path: Path) -> Contents:
    tree = read_tree(source)
    for root in ("model_weights", ""):
        if _listed(tree.attributes.get(root, {}), "layer_names"):
            return _read_named(source.name, tree, root)
    if any(path.rpartition("/")[2] == "vars" for path in tree.attributes):
        return _read_numbered(Contents(source.name, "keras-weights"), tree, None)
    contents = Contents(source.name, "hdf5", tree.tensors, dict(tree.attributes[""]))
    contents.passed_over("links and datasets that are not numeric", tree.unread)
    return contents


def read_zip(archive: Archive) -> Contents:
    config = archive.member("config.json").json("config.json")
    owner, weights = archive.source.name, "model.weights.h5"
    tree = read_tree(archive.member(weights), is_compressed=bool(archive.entries[weights].compress_type))
    contents = _read_numbered(Contents(owner, "keras", conventions=_conventions(config)), tree, config)
    others = [name for name in archive.entries if name != weights and looks_like_weights(name)]
    contents.passed_over("other members named like weights", others)
    return contents


def _listed(attributes: Mapping[str, Any], name: str) -> list[str]:
    parts = [attributes.get(name, [])]
    while f"{name}{len(parts) - 1}" in attributes:
        parts.append(attributes[f"{name}{len(parts) - 1}"])
    return [item for part in parts if isinstance(part, list) for item in part]


def _read_named(owner: str, tree: Tree, root: str) -> Contents:
    """The form of Keras 1 and 2, in which attributes list the layers and their weights in order."""
    attributes = {name: value for name, value in tree.attributes[""].items() if isinstance(value, str)}
    contents, left = Contents(owner, "keras-h5", metadata=attributes), dict(tree.tensors)
    for layer in [*_listed(tree.attributes[root], "layer_names"), "top_level_model_weights"]:
        group = f"{root}/{layer}".removeprefix("/")
        if group not in tree.attributes and layer != "top_level_model_weights":
            raise refusals.damaged(owner, f"the layer {refusals.shown(layer)} is listed but missing")
        weights = _listed(tree.attributes.get(group, {}), "weight_names")
        is_nested = len({weight.rpartition("/")[0] for weight in weights}) > 1
        for weight in weights:
            tensor = left.pop(f"{group}/{weight}", None)
            if tensor is not None:
                contents.add(replace(tensor, key=_variable_path(layer, weight, is_nested)))
            elif f"{group}/{weight}" not in tree.unread:
                raise refusals.damaged(owner, f"the weight {refusals.shown(weight)} is listed but missing")
    _note_the_rest(contents, [*left, *tree.unread])
    if "model_config" in attributes:
        config = parse_json(attributes["model_config"].encode(), owner, "model_config")
        contents.conventions = _conventions(config)
    if "theano" in (attributes.get("backend"), tree.attributes[root].get("backend")):
        contents.metadata["backend"] = "theano"
        contents.notes.append(
            "Saved with the Theano backend, whose kernels are flipped. They were read as stored."
        )
    return contents


def _variable_path(layer: str, weight: str, is_nested: bool) -> str:
    weight = weight.removesuffix(":0")
    if weight == layer or weight.startswith(f"{layer}/"):
        return weight
    if is_nested:
        return f"{layer}/{weight}"
    # The scope before the last slash is only the layer's name again, perhaps with a counter.
    variable = weight.rpartition("/")[2]
    if variable.startswith(f"{layer}_"):
        variable = variable.removeprefix(f"{layer}_")
        if oldest := re.fullmatch(r"(W|b|gamma|beta|running_mean|running_std)(_\d+)?", variable):
            variable = _OLDEST_VARIABLES.get(oldest[1], oldest[1])
    return f"{layer}/{variable}"


def _note_the_rest(contents: Contents, paths: list[str]) -> None:
    optimizers = [path for path in paths if path.startswith("optimizer")]
    contents.passed_over("the optimizer's state", optimizers, may_be_weights=False)
    contents.passed_over("what no layer owns", [path for path in paths if not path.startswith("optimizer")])


def _read_numbered(contents: Contents, tree: Tree, config: Any) -> Contents:
    """The form of Keras 3: `layers/<class>_<counter>/vars/<index>`. Nameless layers keep that path."""
    groups: dict[str, list[Tensor]] = {}
    rest = list(tree.unread)
    for path in sorted(tree.tensors, key=_natural):
        group, _, index = path.rpartition("/vars/")
        if index.isdecimal() and not path.startswith("optimizer"):
            groups.setdefault(group, []).append(tree.tensors[path])
        elif path.startswith("vars/"):
            contents.add(tree.tensors[path])
        else:
            rest.append(path)
    settings = dict(_settings_by_group(config, ""))
    named = {group: _layer_path(group, tree, settings) for group in groups}
    repeats = Counter(named.values())
    for group, tensors in groups.items():
        variables = _variable_names(group, len(tensors), settings.get(_plain_group(group), {}))
        for tensor, variable in zip(tensors, variables, strict=True):
            has_name = named[group] and repeats[named[group]] == 1
            contents.add(replace(tensor, key=f"{named[group]}/{variable}") if has_name else tensor)
    _note_the_rest(contents, rest)
    return contents


def _natural(path: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), path.replace("/", " "))


def _plain_group(group: str) -> str:
    """Without the levels that only say "a list of layers". Early files from Windows have backslashes."""
    return "/".join(part for part in re.split(r"[/\\]", group) if part not in _LAYER_LISTS)


def _layer_path(group: str, tree: Tree, settings: Mapping[str, Any]) -> str:
    """The layer's own name, after those of the models around it; empty if the file does not tell."""
    parts, names = group.split("/"), []
    for count in range(1, len(parts) + 1):
        if parts[count - 1] not in _LAYER_LISTS:
            outer = "/".join(parts[:count])
            name = tree.attributes.get(f"{outer}/vars", {}).get("name")
            name = name or settings.get(_plain_group(outer), {}).get("name")
            if count == len(parts) and not isinstance(name, str):
                return ""
            names.append(name if isinstance(name, str) else parts[count - 1])
    return "/".join(names)


def _variable_names(group: str, count: int, settings: Mapping[str, Any]) -> list[str]:
    kind = re.sub(r"_\d+$", "", _plain_group(group).rpartition("/")[2])
    names = []
    if re.fullmatch(r"(depthwise_)?conv\dd(_transpose)?|dense", kind):
        names = ["kernel", "bias"][:count]
    elif kind.startswith("separable_conv"):
        names = ["depthwise_kernel", "pointwise_kernel", "bias"][:count]
    elif kind in ("batch_normalization", "layer_normalization", "group_normalization"):
        statistics = ["moving_mean", "moving_variance"] * kind.startswith("batch")
        learned = [name for name, on in (("gamma", "scale"), ("beta", "center")) if settings.get(on, True)]
        names = statistics if count == len(statistics) else learned + statistics
    return names if len(names) == count else [str(index) for index in range(count)]


def _layers(model: Any) -> Iterator[tuple[str, dict[str, Any], Any]]:
    """Class, settings and whole record of each layer of a model's config. It is data: no code in it runs."""
    match model:
        case {"config": {"layers": list(layers)}} | {"config": list(layers)}:
            for layer in layers:
                match layer:
                    case {"class_name": str(kind), "config": dict(settings)}:
                        yield kind, settings, layer


def _settings_by_group(model: Any, prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
    counters: Counter[str] = Counter()
    for kind, settings, layer in _layers(model):
        snake = re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", kind[:100]).lower()
        group = f"{prefix}{snake}_{counters[snake]}" if counters[snake] else prefix + snake
        counters[snake] += 1
        yield group, settings
        if prefix.count("/") < 8:
            yield from _settings_by_group(layer, f"{group}/")


def _conventions(config: Any) -> dict[str, Any]:
    layers = [settings for _, settings in _settings_by_group(config, "")]
    epsilons = {layer["epsilon"] for layer in layers if isinstance(layer.get("epsilon"), float)}
    strided = [layer.get("kernel_size") for layer in layers if layer.get("strides") == [2, 2]]
    found: dict[str, Any] = {}
    if len(epsilons) == 1 and 0 <= min(epsilons) < 1:
        found["norm_eps"] = epsilons.pop()
    if [1, 1] in strided:  # a residual network, for it has a strided shortcut
        found["stride_in"] = "3x3" if [3, 3] in strided else "1x1"
    return found


def write(path: Path, tensors: Mapping[str, Tensor], root: str, metadata: Mapping[str, Any]) -> None:
    """The file that `load_weights` of Keras 2 and 3 reads. It goes by position, so the order counts."""
    layers: dict[str, list[str]] = {}
    for key in tensors:
        layers.setdefault(key.partition("/")[0], []).append(key)
    # Through a Python file, a full disk is an ordinary OSError.
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:
        for name, value in {**metadata, "backend": "tensorflow", "keras_version": "2.13.1"}.items():
            file.attrs[name] = value
        _write_list(file, "layer_names", list(layers))
        for layer, keys in layers.items():
            group = file.create_group(layer)
            _write_list(group, "weight_names", [f"{key}:0" for key in keys])
            for key in keys:
                group.create_dataset(f"{key}:0", data=loaded(tensors[key]), track_times=False)


def _write_list(group: h5py.Group, name: str, items: list[str]) -> None:
    values = np.array([item.encode() for item in items], "S")
    step = max(1, _ATTRIBUTE_BYTES // values.itemsize)
    for number, start in enumerate(range(0, len(values), step)):
        group.attrs[name if len(values) <= step else f"{name}{number}"] = values[start : start + step]
