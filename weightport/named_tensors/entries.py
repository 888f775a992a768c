"""A table's YAML, read strictly: every mistake is reported with its line."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import yaml

from weightport.documents import compose_yaml, line_of, read_text, scalar_of
from weightport.model.errors import WeightportError
from weightport.model.words import did_you_mean

_MAX_NESTING = 3


class Entry(NamedTuple):
    """A value in a table, and the key under which it stands."""

    origin: str
    key: str
    node: yaml.Node
    line: int

    @property
    def where(self) -> str:
        return f"{self.origin}:{self.line}"

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self.node, yaml.SequenceNode)

    def fail(self, message: str) -> NoReturn:
        raise WeightportError(
            f"{self.where}: {message}", "Correct the table; docs/mapping-tables.md describes it.", self.where
        )

    def entries(self, known: Collection[str] | None = None) -> dict[str, "Entry"]:
        if not self.is_mapping:
            self.fail(f"{self.key} must hold `name: value` pairs.")
        found: dict[str, Entry] = {}
        for key_node, node in self.node.value:
            entry = Entry(self.origin, "a key", key_node, line_of(key_node))
            key = entry.text()
            if key in found:
                entry.fail(f"{key} appears twice; the first is on line {found[key].line}.")
            if known is not None and key not in known:
                entry.fail(f"{self.key} has no key named {key}. {did_you_mean(key, known)}")
            found[key] = Entry(self.origin, key, node, entry.line)
        return found

    def items(self) -> list["Entry"]:
        """The items of a list; a single value counts as a list of one."""
        if not self.is_list:
            return [self]
        return [Entry(self.origin, self.key, node, line_of(node)) for node in self.node.value]

    def text(self, choices: Collection[str] | None = None) -> str:
        if not isinstance(self.node, yaml.ScalarNode):
            self.fail(f"{self.key} must be text. Put quotes around a name that starts with {{ or [.")
        if choices is not None and self.node.value not in choices:
            self.fail(f"{self.key} cannot be {self.node.value}. {did_you_mean(self.node.value, choices)}")
        return self.node.value

    def texts(self, choices: Collection[str] | None = None) -> tuple[str, ...]:
        return tuple(item.text(choices) for item in self.items())

    def named_lists(self) -> dict[str, tuple[str, ...]]:
        """Lists under their names. Each item of a bare list is named after itself."""
        if self.is_mapping:
            return {name: entry.texts() for name, entry in self.entries().items()}
        return {f"matching {text}": (text,) for text in self.texts()}

    def whole(self, least: int, most: int) -> int:
        text = self.node.value if isinstance(self.node, yaml.ScalarNode) else ""
        if not re.fullmatch("-?[0-9]{1,10}", text) or not least <= int(text) <= most:
            self.fail(f"{self.key} takes a whole number from {least} to {most:,}{text and f', not {text}'}.")
        return int(text)

    def wholes(self, least: int, most: int) -> tuple[int, ...]:
        return tuple(item.whole(least, most) for item in self.items())

    def alternatives(self) -> list[str]:
        """`a | b` as [a, b]."""
        return [part.strip() for part in self.text().split("|")]

    def value(self, nesting: int = _MAX_NESTING) -> Any:
        if isinstance(self.node, yaml.ScalarNode):
            return scalar_of(self.node)
        if not nesting or len(self.node.value) > 64:
            self.fail(f"{self.key} is too long or too deeply nested.")
        if self.is_mapping:
            return {key: entry.value(nesting - 1) for key, entry in self.entries().items()}
        return [item.value(nesting - 1) for item in self.items()]


def read_document(path: Path, *, trusted: bool) -> Entry:
    return parse_document(path.read_text("utf-8") if trusted else read_text(path), str(path), trusted=trusted)


def parse_document(text: str, origin: str, *, trusted: bool) -> Entry:
    node = compose_yaml(text, origin, trusted=trusted)
    return Entry(origin, "a table", node or yaml.MappingNode("", []), 1)
