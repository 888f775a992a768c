"""YAML configs, with their `_BASE_` files. Tags are read as data and never constructed."""

import ast
import base64
import os
import struct
from pathlib import Path
from typing import Any

import yaml

from weightport.configs.config import UNKNOWN, Budget, Config, Line
from weightport.configs.python_syntax import expression_value
from weightport.documents import compose_yaml, line_of, read_text, scalar_of
from weightport.model.errors import WeightportError


def parse_yaml(text: str, origin: str, folder: Path | None, budget: Budget | None = None) -> Config:
    budget = budget or Budget(origin)
    budget.spend(files=1)
    root = compose_yaml(text, origin)
    if not isinstance(root, yaml.MappingNode):
        raise WeightportError(f"{origin} holds no settings.", "Check that this is the right file.", origin)
    lines: dict[str, Line] = {}
    _flatten(root, "", origin, lines, budget)
    if "_BASE_" not in lines:
        return Config(origin, lines)
    name = str(lines.pop("_BASE_").value)
    path = folder / os.path.expanduser(name.replace("\\", "/")) if folder else None
    if path is None or not os.path.isfile(path):
        return Config(origin, lines, absent_bases=(name,))
    base = parse_yaml(read_text(path), str(path), path.parent, budget)
    files = (base.origin, *base.other_files)
    return Config(origin, {**base.lines, **lines}, absent_bases=base.absent_bases, other_files=files)


def _flatten(
    node: yaml.MappingNode, prefix: str, origin: str, lines: dict[str, Line], budget: Budget
) -> None:
    pairs = [(key, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)]
    if node.tag.endswith(":functools.partial"):
        _flatten_partial(node, prefix, origin, lines, budget)
        return
    for key, value in sorted(pairs, key=lambda pair: pair[0].value != "<<"):
        budget.spend()
        is_pickled_dict = "python/object" in node.tag and "numpy" not in node.tag
        if is_pickled_dict and key.value != "dictitems":
            continue
        if is_pickled_dict or key.value == "<<":
            for part in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                if isinstance(part, yaml.MappingNode):
                    _flatten(part, prefix, origin, lines, budget)
        elif isinstance(value, yaml.MappingNode) and "numpy" not in value.tag:
            _flatten(value, f"{prefix}{key.value}.", origin, lines, budget)
        elif _holds_sections(value):
            for number, item in enumerate(value.value):
                budget.spend()
                _flatten(item, f"{prefix}{key.value}.{number}.", origin, lines, budget)
        else:
            lines[prefix + key.value] = Line(_value(value, budget), f"{origin}:{line_of(key)}")


def _flatten_partial(
    node: yaml.MappingNode, prefix: str, origin: str, lines: dict[str, Line], budget: Budget
) -> None:
    """Its state is the function, its arguments and its keywords. They are read as a LazyConfig's call is."""
    match next((value.value for key, value in node.value if key.value == "state"), None):
        case [yaml.Node() as function, _, yaml.MappingNode() as keywords, *_]:
            lines[f"{prefix}_target_"] = Line(_value(function, budget), f"{origin}:{line_of(node)}")
            _flatten(keywords, prefix, origin, lines, budget)
        case _:
            lines[prefix.removesuffix(".")] = Line(UNKNOWN, f"{origin}:{line_of(node)}")


def _holds_sections(node: yaml.Node) -> bool:
    is_list = isinstance(node, yaml.SequenceNode) and node.tag.endswith(":seq") and bool(node.value)
    return is_list and all(
        item.tag.endswith(":map") and isinstance(item, yaml.MappingNode) for item in node.value
    )


def _value(node: yaml.Node, budget: Budget) -> Any:
    budget.spend()
    if ":python/name:" in node.tag:
        return node.tag.partition(":python/name:")[2]
    if isinstance(node, yaml.ScalarNode):
        return literal(value) if isinstance(value := scalar_of(node), str) else value
    if "numpy" in node.tag:
        return _numpy_value(node)
    if (
        node.tag.endswith("object/apply:eval")
        and isinstance(node, yaml.SequenceNode)
        and len(node.value) == 1
    ):
        text = node.value[0].value
        return expression_value(text, budget) if isinstance(text, str) else UNKNOWN
    if isinstance(node, yaml.SequenceNode) and "python/object" not in node.tag:
        return [_value(item, budget) for item in node.value]
    return UNKNOWN


def literal(text: str) -> Any:
    """These configs write tuples as text, such as "(640, 800)"."""
    try:
        return ast.literal_eval(text) if len(text) < 2000 else text
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _numpy_value(node: yaml.Node) -> Any:
    """What a dumped config holds of NumPy's: a float64, or the pixel means, which end their array's state."""
    try:
        if node.tag.endswith(".scalar"):
            return struct.unpack("<d", base64.b64decode(node.value[-1].value))[0]
        state = next(value for key, value in node.value if key.value == "state")
        return [[list(struct.unpack("<3d", base64.b64decode(state.value[-1].value)))]]
    except (StopIteration, ValueError, TypeError, AttributeError, IndexError, struct.error):
        return UNKNOWN
