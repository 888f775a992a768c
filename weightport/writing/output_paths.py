"""Choose the paths of a conversion's weights and configs, and warn of a misleading extension."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from weightport.configs.framework import framework_named
from weightport.configs.frameworks.hub_json import FOLDER_WEIGHTS
from weightport.containers.paths import without_suffixes
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.model.options import PathArgument
from weightport.tables.layouts import OutputFormat
from weightport.tables.table import CANONICAL

# Endings by which loaders choose a reader.
_ENDINGS = {
    "safetensors": (".safetensors",),
    "torch": (".pth", ".pt"),
    "torch-legacy": (".pth", ".pt"),
    "pickle": (".pkl",),
    "pickle-py3": (".pkl",),
    "npz": (".npz",),
    "mxnet": (".params",),
    "keras-h5": (".h5", ".hdf5"),
    "keras": (".keras", ".weights.h5"),
    "onnx": (".onnx",),
}


def _is_folder(path: PathArgument) -> bool:
    return os.fspath(path).endswith(("/", os.sep)) or Path(path).is_dir()


def _takes_folder(target: OutputFormat, path: PathArgument | None) -> bool:
    """Whether the path names a model folder, for a layout whose library loads one."""
    loads_folders = framework_named(target.table.config).model_folder and target.container == "safetensors"
    return path is not None and loads_folders and (_is_folder(path) or not Path(path).suffix)


def output_paths(target: OutputFormat, path: PathArgument) -> tuple[Path, ...]:
    """The weights first."""
    framework = framework_named(target.table.config)
    weights = Path(path, FOLDER_WEIGHTS) if _takes_folder(target, path) else Path(path)
    outputs = (weights,) if target.table.name == CANONICAL else (weights, *framework.paths(weights))
    if len(set(outputs)) < len(outputs):
        raise WeightportError(
            f"{weights} is the name that its config would take.",
            f"End the output in {target.extension}.",
            str(weights),
        )
    return outputs


def conversion_outputs(
    output: PathArgument | None, source: str, target: OutputFormat | None
) -> tuple[Path, ...]:
    """`target` is None for ONNX."""
    if target is None:
        return (named_output(output, source, "", ".onnx"),)
    if output and _takes_folder(target, output):
        return output_paths(target, output)
    return output_paths(target, named_output(output, source, target.table.name, target.extension))


def named_output(output: PathArgument | None, source: str, layout: str, extension: str) -> Path:
    """`<stem>.<layout>.<ext>`, in the current folder or the one given."""
    if output is not None and not _is_folder(output):
        return Path(output)
    is_hub = source.startswith("hf://")
    place = Path(re.sub(r"@(refs/pr/)?[^/]*", "", source)) if is_hub else Path(source).absolute()
    stem = without_suffixes(place.name).strip("<>")
    return Path(output or "") / (".".join(filter(None, (stem, layout))) + extension)


@rule("misleading-ending")
def misleading_ending(path: Path, container: str) -> Iterator[Finding]:
    """The output's name ends as another container's does. The ending never changes what is written.

    weightport tells files apart by content, but Detectron2, tensorpack, Keras and timm choose their reader by
    the ending, and will fail on this file.
    """
    fitting = [ending for endings in _ENDINGS.values() for ending in endings if path.name.endswith(ending)]
    own, found = _ENDINGS[container], max(fitting, key=len, default=None)
    if found and found not in own:
        yield Finding.warning(
            "misleading-ending",
            where=str(path),
            message=f"{path} is written as a {own[0]} file, and loaders that go by its name will misread it.",
            remedy=f"End the name in a plain {own[0]}. The container is chosen with --to.",
        )
