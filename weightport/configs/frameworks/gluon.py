"""Gluon keeps a network as code, so a short Python file builds the model. Its constants are the settings."""

from functools import partial
from typing import Any

from weightport.configs.frameworks import anatomy
from weightport.configs.frameworks.builders import builder_framework, render_builder
from weightport.model.checkpoint import Checkpoint


def _structure(checkpoint: Checkpoint) -> dict[str, Any]:
    architecture = checkpoint.architecture
    anatomy.require_regular_body(checkpoint, stock_widths=True)
    anatomy.require(
        architecture.block == "bottleneck" or "res2.0.shortcut" not in checkpoint.modules,
        "its first stage of basic blocks has no shortcut convolution",
    )
    return {
        "BOTTLENECK": architecture.block == "bottleneck",
        "BLOCKS": list(architecture.blocks),
        "NUM_CLASSES": anatomy.classifier_width(checkpoint),
    }


FRAMEWORK = builder_framework(
    "Gluon", partial(render_builder, "gluon.py.template"), _structure, stock_model="Gluon's model zoo"
)
