"""Keras keeps a network as code, so a short Python file builds the model. Its constants are the settings."""

from functools import partial
from typing import Any

from weightport.configs.frameworks import anatomy
from weightport.configs.frameworks.builders import builder_framework, render_builder
from weightport.model.checkpoint import Checkpoint


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    architecture = checkpoint.architecture
    values: dict[str, Any] = {
        "BLOCKS": list(architecture.blocks),
        "NUM_CLASSES": anatomy.classifier_width(checkpoint),
    }
    if architecture.body == "resnet":
        anatomy.require_regular_body(checkpoint, stock_widths=True)
        return values
    anatomy.require(architecture.norm == "none", "its VGG has no norms")
    return values | {
        "WIDTHS": [anatomy.one_width(checkpoint, f"vgg{stage}", default=0) for stage in range(1, 6)],
        "HIDDEN_WIDTHS": anatomy.widths(checkpoint, "top.fc"),
    }


FRAMEWORK = builder_framework(
    "Keras", partial(render_builder, "keras.py.template"), _structure, stock_model="keras.applications"
)
