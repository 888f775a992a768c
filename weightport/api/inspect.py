"""`inspect`: what a file is, and the evidence for each answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

from weightport.api.description import Description
from weightport.containers.reading import read_tensors
from weightport.model.errors import WeightportError
from weightport.model.findings import Finding, rule
from weightport.model.options import CheckpointArgument, ReadOptions
from weightport.model.tensors import TensorFile
from weightport.named_tensors.wrappers import wrapper_rule
from weightport.reading.config_check import check_config
from weightport.reading.matching import Match
from weightport.reading.opening import Opened, open_tensors
from weightport.reading.other_networks import LEAST_SHARE
from weightport.reading.unsupported import KEEP_NAMES, UnknownNetwork
from weightport.rules.channel_order import first_kernel, measure_channel_order
from weightport.rules.measurement import Measurement
from weightport.rules.values import non_finite_weights
from weightport.rules.weights import check_weights


@dataclass(frozen=True)
class KeyReading:
    key: str
    shape: tuple[int, ...]
    dtype: str
    reading: str


@dataclass(frozen=True, kw_only=True)
class Inspection(Description):
    """
    Attributes:
        tensors: how many the file holds, training state included.
        parameters: how many values those hold.
        closest_layout: a near miss, for a network that no table describes.
        measured: what the weights themselves say of the input's scale and channel order.
        keys: how each key was read, if asked for.
    """

    container: str
    tensors: int
    parameters: int
    closest_layout: str | None = None
    wrapper: str = ""
    networks: tuple[str, ...] = ()
    classes: int | None = None
    class_names: tuple[str, ...] = ()
    config: str | None = None
    measured: Mapping[str, Measurement] = field(default_factory=dict)
    keys: tuple[KeyReading, ...] = ()

    def json_fields(self) -> dict[str, Any]:
        return {
            "container": self.container,
            "tensors": self.tensors,
            "parameters": self.parameters,
            **super().json_fields(),
            "closest_layout": self.closest_layout,
            "wrapper": self.wrapper,
            "networks": self.networks,
            "classes": self.classes,
            "class_names": self.class_names,
            "config": self.config,
            "measured": {name: measurement.to_json() for name, measurement in self.measured.items()},
            **({"keys": [vars(key) for key in self.keys]} if self.keys else {}),
        }


def inspect(
    checkpoint: CheckpointArgument, *, keys: bool = False, **reading: Unpack[ReadOptions]
) -> Inspection:
    """Describe any checkpoint. It passes no verdict: what would be an error in `verify` is a warning here."""
    file = read_tensors(checkpoint)
    bare = Inspection(
        source=file.source,
        container=file.container,
        tensors=len(file.tensors),
        parameters=sum(tensor.size for tensor in file.tensors.values()),
        notes=file.notes,
    )
    try:
        opened = open_tensors(file, reading)
    except UnknownNetwork as refusal:
        result = _unknown(bare, file, refusal.closest, refusal)
        readings = refusal.closest.readings() if refusal.closest else {}
    else:
        is_near_miss = _is_another_network(opened) and not (reading.get("layout") or reading.get("mapping"))
        result = _unknown(bare, file, opened.evidence.match) if is_near_miss else _known(bare, opened)
        dropped = {path: f"dropped: {reason}" for path, reason in opened.accounting.dropped.items()}
        readings = {**opened.accounting.mapped, **dropped}
        renamed = {path: text for path, text in readings.items() if path not in file.tensors}
        readings |= {opened.file.tensors[path].key: text for path, text in reversed(renamed.items())}
        result = replace(result, notes=opened.file.notes)
    listed = (
        KeyReading(p, t.shape, t.dtype.name, readings.get(p, "unread")) for p, t in file.tensors.items()
    )
    findings = tuple(replace(f, severity="warning") if f.severity == "error" else f for f in result.findings)
    return replace(result, findings=findings, keys=tuple(listed) if keys else ())


def _is_another_network(opened: Opened) -> bool:
    found, needed = opened.accounting.components().get("backbone", (0, 1))
    architecture = opened.checkpoint.architecture
    stages = architecture.stages_among(opened.checkpoint.modules)
    return found < LEAST_SHARE * needed or len(stages) < min(
        4, len(architecture.stages_among(architecture.slots))
    )


def _known(bare: Inspection, opened: Opened) -> Inspection:
    checkpoint = opened.checkpoint
    described = replace(
        bare,
        findings=opened.findings,
        layout=opened.layout,
        wrapper=opened.wrapper,
        networks=opened.networks,
        components=opened.accounting.components(),
        dropped=opened.accounting.dropped_counts(),
        config=opened.config.origin if opened.config else None,
    )
    if not opened.complete:
        return described
    checks = check_weights(checkpoint, opened.advice)
    heads = {"heads": checks.measured["attention-heads"]} if "attention-heads" in checks.measured else {}
    return replace(
        described,
        findings=(*opened.findings, *check_config(opened), *checks.findings),
        not_checked=checks.not_checked,
        architecture=str(checkpoint.architecture),
        classes=checkpoint.architecture.classes or checkpoint.architecture.classifier_outputs or None,
        class_names=checkpoint.class_names,
        threshold=checkpoint.threshold,
        conventions=checkpoint.conventions,
        shown_conventions=checkpoint.relevant_conventions(),
        followed_options=opened.options.followed,
        measured={"scale": checks.scale, "order": checks.order} | heads,
    )


@rule("unknown-network")
def _unknown(
    bare: Inspection, file: TensorFile, closest: Match | None, refusal: UnknownNetwork | None = None
) -> Inspection:
    """The file opens, but holds no network that weightport can build.

    Its tensors can still be listed with `inspect --keys`, and moved to another container with
    `convert --keep-names`. `diff`, `map` and `convert --rename` work on any network too. Where a layout reads
    some of the keys, the finding lists those that it leaves.
    """
    weights = {path: tensor for path, tensor in file.tensors.items() if not wrapper_rule(path, tensor)}
    cause = refusal or WeightportError(
        f"{file.source} holds no network that weightport recognises.", KEEP_NAMES
    )
    finding = Finding.note("unknown-network", where=file.source, message=cause.message, remedy=cause.remedy)
    if closest:
        unread = [t.key for p, t in weights.items() if p not in closest.places and p not in closest.dropped]
        nearest = f"The closest layout is {closest.table.name}, which reads {len(closest.places)} of its keys"
        nearest += f" and leaves {len(unread)}:" if unread else "."
        finding = replace(finding, evidence=(nearest,), items=tuple(unread))
    kernel = first_kernel(weights)
    return replace(
        bare,
        findings=(finding, *non_finite_weights(weights.values())),
        closest_layout=closest.table.name if closest else None,
        measured={"order": measure_channel_order(kernel.load(), kernel.key)} if kernel else {},
    )
