"""Warnings and notes on a file that reads without an error."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from weightport.containers.reading import read_tensors
from weightport.model.architecture import PARTS, Architecture
from weightport.model.checkpoint import Checkpoint
from weightport.model.convention_values import as_text
from weightport.model.conventions import BODY_FIELDS, Conventions
from weightport.model.findings import Finding, rule
from weightport.model.shell import quote
from weightport.model.stamps import fingerprint
from weightport.model.tensors import TensorFile
from weightport.reading.evidence import Evidence
from weightport.tables.layouts import ENDINGS, extension_of


def file_warnings(evidence: Evidence, expected: Architecture, checkpoint: Checkpoint) -> Iterator[Finding]:
    yield from _short_heads(evidence, expected)
    yield from _stale_config(evidence)
    yield from _ignored_statistics(evidence, checkpoint)
    yield from _theano_kernels(evidence)
    yield from _assumed_conventions(evidence, checkpoint.conventions)


@rule("changed-architecture")
def changed_architecture(evidence: Evidence, checkpoint: Checkpoint) -> Iterator[Finding]:
    """The file's tensors make another network than the one that weightport recorded when it wrote the file.

    A head that has lost its last layer, or a detector without its mask head, is still a whole network by its
    shapes. The file is read as its tensors are now.
    """
    stored = evidence.embedded_stamp.architecture if evidence.embedded_stamp else {}
    now = checkpoint.architecture.record()
    changes = [
        f"{path} was {value}, and is {now.get(path, 'absent')}"
        for path, value in stored.items()
        if now.get(path) != value and (path in now or path in PARTS)
    ]
    if changes:
        yield Finding.warning(
            "changed-architecture",
            where=evidence.file.source,
            message=f"{evidence.file.source} has been changed since it was written, and now holds a "
            f"{checkpoint.architecture}.",
            items=tuple(changes),
            remedy="If that was meant, convert it to record the new network. If not, go back to its source.",
        )


@rule("stale-config")
def _stale_config(evidence: Evidence) -> Iterator[Finding]:
    """A config that weightport wrote lies beside other weights than it was written for.

    Each config records the SHA-256 of its weights file. They part when the weights are replaced or edited,
    or when a conversion is killed between its two files. The config is still read, but its input convention
    and stride placement may belong to the old weights.
    """
    stamp, config = evidence.beside_stamp, evidence.beside
    if not (config and stamp and stamp.sha256 and evidence.file.path):
        return
    actual = fingerprint(evidence.file.path)
    if actual != stamp.sha256 and not _is_copy(evidence.file, evidence.file.path, stamp.sha256):
        yield Finding.warning(
            "stale-config",
            where=config.origin,
            message=f"{config.origin} was written for other weights than {evidence.file.source} holds.",
            remedy="Convert again with --force. If the config is right for these weights too, change the "
            f"sha256 in its `weightport` line to {actual}.",
        )


def _is_copy(file: TensorFile, path: Path, sha256: str) -> bool:
    """Whether it holds just the tensors of the file with that hash beside it, as `--keep-names` leaves it."""
    siblings = (path.with_suffix(extension_of(container)) for container in ENDINGS.values())
    original = next((p for p in siblings if p != path and p.is_file() and fingerprint(p) == sha256), None)
    if original is None:
        return False
    ours, theirs = ({t.key: t for t in one.tensors.values()} for one in (file, read_tensors(original)))
    return ours.keys() == theirs.keys() and all(
        np.array_equal(ours[key].float64().ravel(), theirs[key].float64().ravel()) for key in ours
    )


def _short_heads(evidence: Evidence, expected: Architecture) -> Iterator[Finding]:
    if evidence.stamp or evidence.configs or expected.head is None:
        return
    for run, length, usual in expected.head.short_runs():
        yield Finding.warning(
            "missing-tensors",
            where=evidence.file.source,
            message=f"{evidence.file.source} has {length} {run} layers where such models have {usual}. "
            "If the last was lost, the shapes would not show it.",
            remedy="Give the model's --config to settle it.",
        )


@rule("assumed-convention")
def _assumed_conventions(evidence: Evidence, conventions: Conventions) -> Iterator[Finding]:
    """Files of this layout differ in a convention that neither their names nor their values show."""
    source = evidence.file.source
    for name, text in evidence.match.table.facts(evidence.match.traits).cautions.items():
        matters = name in BODY_FIELDS or "detector" in evidence.traits
        if text and matters and conventions.source_of(name) == "assumed" and evidence.stamp is None:
            message = f"{source}: {text.replace('{}', as_text(getattr(conventions, name)))}"
            yield Finding.note("assumed-convention", where=source, message=message)


@rule("ignored-statistics")
def _ignored_statistics(evidence: Evidence, checkpoint: Checkpoint) -> Iterator[Finding]:
    """The file holds batch statistics that its own framework never applies.

    Raw Caffe2 classifiers have `_bn_rm` and `_bn_riv`. weightport and Detectron2 use them. Detectron does
    not, and its activations then explode, so this is an error when the config is one of Detectron's.
    """
    table, source = evidence.match.table, evidence.file.source
    if table.facts(evidence.traits).storage.get("statistics") != "folded":
        return
    first = next((norm for _, norm in checkpoint.batch_norms() if not norm.has_placeholder_statistics), None)
    if first:
        is_its_own = evidence.given is not None and evidence.given.framework == table.config
        yield Finding(
            "ignored-statistics",
            "error" if is_its_own else "note",
            where=first.mean.key,
            message=f"{source} holds unfolded batch statistics, which {table.title or table.name} ignores.",
            remedy=f"To fold them in: weightport convert {quote(source)} --to {table.format or table.name}",
        )


def _theano_kernels(evidence: Evidence) -> Iterator[Finding]:
    file = evidence.file
    if file.container == "keras-h5" and file.metadata.get("backend") == "theano":
        yield Finding.warning(
            "assumed-convention",
            where=file.source,
            message=f"{file.source} was saved under Theano, which applies each kernel turned by 180 degrees. "
            "They were read as stored, so this network does not compute what that one did.",
            remedy="Take the same model's weights as saved under TensorFlow.",
        )
