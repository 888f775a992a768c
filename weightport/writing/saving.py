"""Writes a plan's weights, and beside them the target's config."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from shlex import quote
from typing import Any, NamedTuple

from weightport.configs.config import nested
from weightport.configs.framework import STAMP_KEY, Delivery, framework_named
from weightport.containers.writing import write_tensors
from weightport.files import check_outputs, flushing, replacing_all
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import stop_on_errors
from weightport.model.findings import Finding
from weightport.model.options import PathArgument
from weightport.model.stamps import Stamp, fingerprint
from weightport.tables.layouts import available_layouts, find_target
from weightport.writing.output_paths import output_paths
from weightport.writing.plan_checks import plan_findings
from weightport.writing.planning import Plan, plan_conversion

_NESTING_CONTAINERS = ("torch", "torch-legacy", "pickle", "pickle-py3")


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
    check_outputs(outputs, force=force, inputs=inputs, configs_of=outputs[0])
    with writing(plan, outputs, metadata or {}, force=force):
        findings = plan_findings(plan, "the source", quote(str(outputs[0])))
        stop_on_errors(findings)
    return Saved(outputs, tuple(findings))


@contextmanager
def writing(
    plan: Plan, outputs: tuple[Path, ...], metadata: Mapping[str, str], *, force: bool
) -> Iterator[None]:
    """The block runs while the weights are hashed and reach the disk.

    No output takes its name unless the block ends well and all are whole.
    """
    table, (weights, *configs) = plan.target.table, outputs
    stamp = Stamp.of(plan.checkpoint, table.name)
    container = table.facts(plan.checkpoint.architecture.traits).container
    nests = plan.target.container in _NESTING_CONTAINERS
    stored: dict[str, Any] = {**container.get("metadata", {}), **metadata, STAMP_KEY: stamp.to_text()}
    if nests and (places := table.embedded.get("classes")):
        stored |= nested({places[0]: stamp.class_names} if stamp.class_names else {})
    with replacing_all(outputs, force=force) as (weights_file, *config_files), flushing(weights_file):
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
        sealed = replace(stamp, sha256=digest.result(), seen_images="").to_text()
        texts = framework_named(table.config).render(
            Delivery(plan.checkpoint, plan.config_values, weights, sealed)
        )
        for path, text in zip(config_files, texts, strict=True):
            path.write_text(text, encoding="utf-8", errors="backslashreplace")
