"""Configs that are a Python file with constants, `build_model()` and `preprocess()`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from weightport.configs.framework import Delivery, Framework
from weightport.configs.python_text import assignments
from weightport.model.checkpoint import Checkpoint


def builder_framework(
    title: str, template: str, structure: Callable[[Checkpoint], dict[str, Any]], *, stock_model: str
) -> Framework:
    def render(delivery: Delivery) -> list[str]:
        import jinja2

        source = Path(__file__).with_name(template).read_text(encoding="utf-8")
        body = jinja2.Template(source, trim_blocks=True, keep_trailing_newline=True).render(
            constants=assignments({"WEIGHTS": delivery.weights.name, **delivery.values}),
            architecture=delivery.checkpoint.architecture,
        )
        advice = "build_model() returns it, for RGB images from 0 to 255 that went through preprocess()."
        return [delivery.header(advice) + body + delivery.footer]

    return Framework(
        title,
        ".py",
        render,
        structure,
        recognises=lambda config: config.stamp is not None and "WEIGHTS" in config.lines,
        blocks=lambda config: config.get("BLOCKS"),
        line=lambda key, value: f"{key} = {value!r}",
        stock_model=stock_model,
    )
