"""Values as YAML text."""

from dataclasses import dataclass

import yaml

from weightport.configs.config import nested


@dataclass(frozen=True)
class Partial:
    """A class or function by its dotted name, with keywords bound to it."""

    name: str
    keywords: dict[str, object]


def _partial_node(dumper: yaml.SafeDumper, partial: Partial) -> yaml.Node:
    """As PyYAML writes a functools.partial, and Detectron2 reads one."""
    python = "tag:yaml.org,2002:python"
    function, no_arguments = f"{python}/name:{partial.name}", yaml.SequenceNode(f"{python}/tuple", [])
    state = [
        yaml.ScalarNode(function, ""),
        no_arguments,
        *map(dumper.represent_data, (partial.keywords, None)),
    ]
    pairs = {
        "args": yaml.SequenceNode("tag:yaml.org,2002:seq", [yaml.ScalarNode(function, "")]),
        "state": yaml.SequenceNode(f"{python}/tuple", state),
    }
    nodes = [(dumper.represent_data(key), node) for key, node in pairs.items()]
    return yaml.MappingNode(f"{python}/object/apply:functools.partial", nodes)


def dump_yaml(values: dict[str, object]) -> str:
    """Sections in block style and lists on one line, as people write these files."""

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    Dumper.add_representer(list, lambda d, items: d.represent_sequence("tag:yaml.org,2002:seq", items, True))
    Dumper.add_representer(Partial, _partial_node)
    return yaml.dump(nested(values), Dumper=Dumper, sort_keys=False, width=4096)
