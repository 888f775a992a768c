"""Writes a plan's weights, and beside them the target's config."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from weightport.configs.config import nested
from weightport.configs.framework import STAMP_KEY, Delivery, framework_named
from weightport.containers.arrays import byte_count
from weightport.containers.writing import APPENDING, write_tensors
from weightport.files import check_outputs, flushing, replacing_all
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import stop_on_errors
from weightport.model.findings import Finding
from weightport.model.options import PathArgument
from weightport.model.shell import quote
from weightport.model.stamps import Stamp
from weightport.model.tensors import Tensor
from weightport.tables.layouts import available_layouts, find_target
from weightport.writing.output_paths import output_paths
from weightport.writing.plan_checks import plan_findings
from weightport.writing.planning import Plan, plan_conversion

_NESTING_CONTAINERS = ("torch", "torch-legacy", "pickle", "pickle-py3")
_LARGEST_HELD_TWICE = 32 << 20  # bytes: the block may load a tensor while another is being written
_BYTES_HASHED_AT_ONCE, _SECONDS_TO_GROW = 4 << 20, 0.002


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
    """The block runs while the weights are written and hashed.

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
        with ThreadPoolExecutor(2) as background, _abandonable(plan.tensors) as tensors:
            written = background.submit(
                write_tensors,
                plan.target.container,
                weights_file,
                tensors,
                root=container.get("root", "") if nests else "",
                metadata=stored if nests else {key: str(value) for key, value in stored.items()},
            )
            appends = plan.target.container in APPENDING
            digest = background.submit(_fingerprint_of, weights_file, written, appends) if configs else None
            if max(map(byte_count, tensors.values()), default=0) > _LARGEST_HELD_TWICE:
                written.result()
            yield
            written.result()
        if digest is None:
            return
        sealed = replace(stamp, sha256=digest.result(), seen_images="").to_text()
        texts = framework_named(table.config).render(
            Delivery(plan.checkpoint, plan.config_values, weights, sealed)
        )
        for path, text in zip(config_files, texts, strict=True):
            path.write_text(text, encoding="utf-8", errors="backslashreplace")


def _fingerprint_of(path: Path, written: Future[None], appends: bool) -> str:
    """As `stamps.fingerprint` will find it. A file that is only appended to is hashed as it grows."""
    if not appends:
        wait([written])
    digest, buffer = hashlib.sha256(), memoryview(bytearray(_BYTES_HASHED_AT_ONCE))
    with path.open("rb", buffering=0) as file:
        while True:
            is_whole = written.done()  # before the read, or the last bytes could be missed
            if count := file.readinto(buffer):
                digest.update(buffer[:count])
            elif is_whole:
                return digest.hexdigest()
            else:
                wait([written], _SECONDS_TO_GROW)


@contextmanager
def _abandonable(tensors: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    """After the block they no longer load, so that a failed check or Ctrl-C stops the thread that writes."""
    over = Event()

    def unless_over(values: np.ndarray) -> np.ndarray:
        if over.is_set():
            raise CancelledError
        return values

    try:
        yield {key: tensor.then(unless_over) for key, tensor in tensors.items()}
    finally:
        over.set()
