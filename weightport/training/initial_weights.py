"""A run's initial weights: the user's checkpoint, plus the new layers that the task needs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from weightport.batches.examples import first_examples
from weightport.datasets.crowding import detection_limits, with_limits
from weightport.datasets.dataset import Dataset
from weightport.detector.network import Detector
from weightport.detector.new_heads import NewHeads, with_heads
from weightport.detector.preprocessing import at_size
from weightport.detector.tf32 import full_precision
from weightport.model import names
from weightport.model.checkpoint import Checkpoint
from weightport.model.conventions import ALL_FIELDS, Conventions
from weightport.model.findings import Finding, rule
from weightport.model.tiles import with_tiles
from weightport.training.fitted_anchors import fitted_anchors, with_fitted_anchors
from weightport.training.settings import TASK_HEADS, Settings

IMAGES_FOR_SCALING = 4


def initial_weights(source: Checkpoint, train: Dataset, settings: Settings, device: torch.device) -> NewHeads:
    keypoints = train.skeleton.names if settings.task == "keypoint" and train.skeleton else 0
    heads = with_heads(
        at_size(source, settings.image_size),
        classes=train.classes,
        heads=TASK_HEADS[settings.task],
        keypoints=keypoints,
        seed=settings.seed,
        head=settings.head,
    )
    checkpoint, recipe = heads.checkpoint, settings.method
    if settings.tile:
        checkpoint = with_tiles(checkpoint, settings.tile, settings.overlap)
    usual = conventions = checkpoint.conventions
    deltas = checkpoint.architecture.slot_with(rows="anchor")
    if deltas and deltas.name in heads.new and "anchor_sizes" in checkpoint.relevant_conventions():
        conventions = with_fitted_anchors(conventions, train)
    checkpoint = replace(checkpoint, conventions=_settled(with_limits(conventions, train)))
    findings = (*fitted_anchors(usual, conventions), *detection_limits(usual, checkpoint.conventions, train))
    lateral = next((slot.name for slot in checkpoint.architecture.slots.values() if slot.reads), None)
    if recipe.feature_rms and lateral in heads.new:
        checkpoint = _with_scaled_laterals(checkpoint, train, recipe.feature_rms, device)
    return replace(heads, checkpoint=checkpoint, findings=findings)


def _settled(conventions: Conventions) -> Conventions:
    """What was only assumed of the source is true of the weights that are trained with it."""
    assumed = (name for name in ALL_FIELDS if conventions.source_of(name) == "assumed")
    return conventions.updated({name: getattr(conventions, name) for name in assumed}, "embedded")


@rule("new-layers")
def new_layers(source: Checkpoint, heads: NewHeads) -> Iterator[Finding]:
    """What a fine-tuning run adds to the checkpoint, keeps of it and leaves behind.

    A backbone gets a new neck and head. A detector keeps all it has, except the outputs that belong to
    classes: those are carried over by name, and a class that the checkpoint does not name starts anew.
    Given another `--head` than its own, it keeps its body, and its neck if the new head stands on the same.
    """
    start, new, carried, dropped = heads.checkpoint, heads.new, heads.carried_classes, heads.dropped
    added = [name for name in start.class_names if name not in carried]
    if not (new or added or dropped) and source.class_names:
        return
    partly_kept = {names.component_of(name) for name in start.modules if name not in new}
    parts = dict.fromkeys(n if names.component_of(n) in partly_kept else names.component_of(n) for n in new)
    evidence = list(heads.changes)
    is_same_head = type(source.architecture.head) is type(start.architecture.head)
    if carried:
        how = "by name" if source.class_names else "by position, as the checkpoint does not name its classes"
        evidence.append(f"classes carried over {how}: {', '.join(carried)}")
    elif source.architecture.classes and not source.class_names and is_same_head:
        evidence.append("no class is carried over, as the checkpoint does not name its classes")
    if added:
        evidence.append(f"new classes: {', '.join(added)}")
    if dropped:
        evidence.append(f"left behind: {', '.join(dropped)}")
    message = f"Training a {start.architecture}. New layers: {', '.join(parts) or 'none'}."
    yield Finding.note("new-layers", where="", message=message, evidence=tuple(evidence))


@torch.no_grad()
@full_precision()
def _with_scaled_laterals(
    checkpoint: Checkpoint, train: Dataset, rms: float, device: torch.device
) -> Checkpoint:
    """Scale a new neck's first layers to the body's features, which may be ten times off the usual size."""
    detector, slots = Detector(checkpoint, fast=True).to(device), checkpoint.architecture.slots
    squares: dict[str, list[float]] = {}
    for example in first_examples(train, "box", checkpoint.conventions, IMAGES_FOR_SCALING):
        image = example.image.to(device)
        features = detector.body_part.features(detector.stages(detector.prepare([image], "native").pixels))
        for name, slot in slots.items():
            if slot.reads:
                output = detector.get_submodule(name)(features[slot.reads])
                squares.setdefault(name, []).append(float(output.square().mean()))
    scaled = {}
    for name, values in squares.items():
        measured = np.sqrt(np.mean(values))
        if 0 < measured < np.inf:  # else the first step's loss will name the fault
            module = checkpoint.modules[name]
            # P2 is the sum of all the laterals.
            factor = np.float32(rms / np.sqrt(len(squares)) / measured)
            scaled[name] = replace(module, weight=module.weight.of(module.weight.load() * factor))
    return checkpoint.with_modules(scaled)
