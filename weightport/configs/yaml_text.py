"""Values as YAML text."""

import yaml

from weightport.configs.config import nested


def dump_yaml(values: dict[str, object]) -> str:
    """Sections in block style and lists on one line, as people write these files."""

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    Dumper.add_representer(list, lambda d, items: d.represent_sequence("tag:yaml.org,2002:seq", items, True))
    return yaml.dump(nested(values), Dumper=Dumper, sort_keys=False, width=4096)
