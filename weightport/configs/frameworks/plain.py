"""The config for a user's table that names no framework: its settings, as YAML."""

from weightport.configs.framework import Delivery, Framework
from weightport.configs.yaml_text import dump_yaml


def _render(delivery: Delivery) -> list[str]:
    return [delivery.header() + dump_yaml(dict(delivery.values)) + delivery.footer]


FRAMEWORK = Framework(
    "this layout", ".yaml", _render, recognises=lambda config: config.stamp is not None, is_ours_only=True
)
