"""Configs that are a Python file with constants and a `build_model()`."""

from collections.abc import Callable
from pathlib import Path

from weightport.configs.framework import Delivery, Framework
from weightport.configs.python_text import assignments
from weightport.model.words import counted

_ADVICE = "build_model() returns it, for RGB images from 0 to 255 that went through preprocess()."


def render_builder(template: str, delivery: Delivery, advice: str = _ADVICE) -> list[str]:
    """The template gets the `constants` as Python source, the same as `values`, and the `checkpoint`."""
    import jinja2

    if "BANDS" in delivery.values:
        advice = advice.replace("RGB images", f"images of {counted(delivery.values['BANDS'], 'band')}")
    values = {"WEIGHTS": delivery.weights.name, **delivery.values}
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    body = templates.get_template(template).render(
        constants=assignments(values),
        values=values,
        checkpoint=delivery.checkpoint,
        architecture=delivery.checkpoint.architecture,
    )
    return [delivery.header(advice) + body + delivery.footer]


def builder_framework(
    title: str,
    render: Callable[[Delivery], list[str]],
    *,
    stock_model: str = "",
) -> Framework:
    return Framework(
        title,
        ".py",
        render,
        recognises=lambda config: config.stamp is not None and "WEIGHTS" in config.lines,
        line=lambda key, value: f"{key} = {value!r}",
        is_ours_only=True,
        other_bands=lambda bands: {"BANDS": bands},
        stock_model=stock_model,
    )
