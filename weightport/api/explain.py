"""`explain`: a rule's documentation, which is the docstring of the function marked with its name."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weightport.model.display import Section
from weightport.model.errors import WeightportError
from weightport.model.results import Result
from weightport.model.words import did_you_mean

_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True, kw_only=True)
class Explanation(Result):
    rules: Mapping[str, str]

    def json_fields(self) -> dict[str, Any]:
        return {"rules": dict(self.rules)}

    def _sections(self) -> list[Section]:
        return [Section(name, [(" ".join(text.split()),)]) for name, text in self.rules.items()]


def explain(rule: str | None = None) -> Explanation:
    """The documentation of one rule, or of all."""
    rules = {name: text for name, text, _ in sorted(documented_rules())}
    if rule is None:
        return Explanation(rules=rules)
    if rule not in rules:
        raise WeightportError(f"There is no rule named {rule}.", did_you_mean(rule, rules))
    return Explanation(rules={rule: rules[rule]})


def documented_rules() -> Iterator[tuple[str, str, str]]:
    """Each rule's name, docstring and package. The source is parsed, since importing it would load torch."""
    inner = (path for package in _PACKAGE.iterdir() for path in package.rglob("*.py"))  # links too
    for path in sorted([*_PACKAGE.glob("*.py"), *inner]):
        source = path.read_text(encoding="utf-8")
        for node in ast.walk(ast.parse(source)) if "@rule(" in source else ():
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                for mark in node.decorator_list:
                    match mark:
                        case ast.Call(ast.Name("rule"), [ast.Constant(str() as name)]):
                            yield name, ast.get_docstring(node) or "", path.relative_to(_PACKAGE).parts[0]
