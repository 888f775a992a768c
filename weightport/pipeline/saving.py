"""Writes a plan's weights, and beside them the target's config."""

import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from shlex import quote
from typing import Any, NamedTuple

from weightport.configs.config import nested
from weightport.configs.framework import STAMP_KEY, Delivery, framework_named
from weightport.configs.frameworks.hub_json import FOLDER_WEIGHTS
from weightport.containers.writing import write_tensors
from weightport.files import check_output, flushing, replacing
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError, stop_on_errors
from weightport.model.findings import Finding, rule
from weightport.model.reading import PathArgument
from weightport.pipeline.layouts import Target, available_layouts, find_target
from weightport.pipeline.planning import CANONICAL, Plan, plan_conversion
from weightport.pipeline.shortfalls import shortfalls
from weightport.pipeline.stamps import Stamp, fingerprint
from weightport.tables.table import traits_of

_NESTING_CONTAINERS = ("torch", "torch-legacy", "pickle", "pickle-py3")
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


class Saved(NamedTuple):
    outputs: tuple[Path, ...]
    findings: tuple[Finding, ...]


def save_checkpoint(
    checkpoint: Checkpoint,
    format: str,
    path: PathArgument,
    *,
    force: bool = False,
    metadata: Mapping[str, str] | None = None,
    mapping: PathArgument | None = None,
    inputs: Iterable[Path] = (),
) -> Saved:
    """`metadata` is stored beside the stamp, where the container has room. `inputs` are never replaced."""
    plan = plan_conversion(checkpoint, find_target(format, available_layouts(mapping)))
    outputs = output_paths(plan.target, path)
    check_outputs(outputs, force=force, inputs=inputs)
    with writing(plan, outputs, metadata or {}):
        findings = shortfalls(plan, "the source", quote(str(outputs[0])))
        stop_on_errors(findings)
    return Saved(outputs, tuple(findings))


def is_folder(path: PathArgument) -> bool:
    return os.fspath(path).endswith(("/", os.sep)) or Path(path).is_dir()


def takes_folder(target: Target, path: PathArgument | None) -> bool:
    """Whether the path names a model folder, for a layout whose library loads one."""
    loads_folders = framework_named(target.table.config).model_folder and target.container == "safetensors"
    return path is not None and loads_folders and (is_folder(path) or not Path(path).suffix)


def output_paths(target: Target, path: PathArgument) -> tuple[Path, ...]:
    """The weights first."""
    framework = framework_named(target.table.config)
    weights = Path(path, FOLDER_WEIGHTS) if takes_folder(target, path) else Path(path)
    outputs = (weights,) if target.table.name == CANONICAL else (weights, *framework.paths(weights))
    if len(set(outputs)) < len(outputs):
        raise WeightportError(
            f"{weights} is the name that its config would take.",
            f"End the output in {target.extension}.",
            str(weights),
        )
    return outputs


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


def check_outputs(outputs: Iterable[Path], *, force: bool, inputs: Iterable[Path]) -> None:
    protected = list(inputs)
    for output in outputs:
        check_output(output, force=force, inputs=protected)


@contextmanager
def writing(plan: Plan, outputs: tuple[Path, ...], metadata: Mapping[str, str]) -> Iterator[None]:
    """The block runs while the weights are hashed and reach the disk.

    No output takes its name unless the block ends well and all are whole.
    """
    table, (weights, *configs) = plan.target.table, outputs
    stamp = Stamp.of(plan.checkpoint, table.name)
    container = table.facts(traits_of(plan.checkpoint.modules)).container
    nests = plan.target.container in _NESTING_CONTAINERS
    stored: dict[str, Any] = {**container.get("metadata", {}), **metadata, STAMP_KEY: stamp.to_text()}
    if nests and (places := table.embedded.get("classes")):
        stored |= nested({places[0]: stamp.class_names} if stamp.class_names else {})
    with ExitStack() as stack:
        config_files = [stack.enter_context(replacing(path)) for path in configs]
        weights_file = stack.enter_context(replacing(weights))
        stack.enter_context(flushing(weights_file))
        write_tensors(
            plan.target.container,
            weights_file,
            plan.tensors,
            root=container.get("root", "") if nests else "",
            metadata=stored if nests else {key: str(value) for key, value in stored.items()},
        )
        if not configs:
            yield
            return
        with ThreadPoolExecutor(1) as background:
            digest = background.submit(fingerprint, weights_file)
            yield
        sealed = replace(stamp, sha256=digest.result()).to_text()
        texts = framework_named(table.config).render(
            Delivery(plan.checkpoint, plan.config_values, weights, sealed)
        )
        for path, text in zip(config_files, texts, strict=True):
            path.write_text(text, encoding="utf-8", errors="backslashreplace")
