"""The config for a user's table that names no framework: its settings, as YAML."""

import yaml

from weightport.configs.config import nested
from weightport.configs.framework import Delivery, Framework


def dump_yaml(values: dict[str, object]) -> str:
    """Sections in block style and lists on one line, as people write these files."""

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    Dumper.add_representer(list, lambda d, items: d.represent_sequence("tag:yaml.org,2002:seq", items, True))
    return yaml.dump(nested(values), Dumper=Dumper, sort_keys=False, width=4096)


def _render(delivery: Delivery) -> list[str]:
    return [delivery.header() + dump_yaml(dict(delivery.values)) + delivery.footer]


FRAMEWORK = Framework("this layout", ".yaml", _render, recognises=lambda config: config.stamp is not None)
