"""Python configs, with their bases. The text is parsed and never run: what needs running is UNKNOWN."""

import ast
import math
import operator
import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from weightport.configs.config import MAX_VALUES, UNKNOWN, Budget, Config, Line
from weightport.documents import read_text
from weightport.model.errors import WeightportError

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: math.pow,
}
_MUTATORS = {"update", "merge", "pop", "clear", "setdefault", "append", "extend", "insert", "remove"}
# Newer configs put a class of these packages where older ones put its name.
_CLASS_PACKAGES = ("mm", "torch")
_MOST_REPEATS, _LONGEST_PATH = 100, 4096
_BASE_REFERENCE = re.compile(r"\{\{\s*(_base_[\w.]*)\s*\}\}")


@dataclass
class _Value:
    """`content` is a dict or list of values, or a plain one. Containers are shared, as they are in Python."""

    content: Any
    where: str


class _Bases(NamedTuple):
    read: list[str]
    absent: list[str]


def parse_python(text: str, origin: str, folder: Path | None) -> Config:
    budget, bases = Budget(origin), _Bases([], [])
    lines: dict[str, Line] = {}
    for name, value in _File(origin, folder, budget, bases).read(text).items():
        _flatten(name, value, lines, budget)
    return Config(origin, lines, absent_bases=tuple(bases.absent), other_files=tuple(bases.read))


def expression_value(text: str, budget: Budget) -> Any:
    """Of one expression that stands alone, as under the `eval` tag of Detectron2's YAML."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval")
    except (SyntaxError, ValueError, MemoryError):
        return UNKNOWN
    return _plain(_File("", None, budget, _Bases([], [])).evaluate(tree.body), budget)


def _flatten(key: str, value: _Value, lines: dict[str, Line], budget: Budget) -> None:
    budget.spend()
    content = value.content
    if _is_steps(content):
        content = dict(enumerate(content))
    if isinstance(content, dict):
        for name, item in content.items():
            _flatten(f"{key}.{name}", item, lines, budget)
    else:
        lines[key] = Line(_plain(value, budget), value.where)


def _is_steps(content: Any) -> bool:
    """A list of dictionaries, such as a data pipeline."""
    return isinstance(content, list) and any(isinstance(item.content, dict) for item in content)


def _plain(value: _Value, budget: Budget) -> Any:
    budget.spend()
    if isinstance(value.content, list):
        return [_plain(item, budget) for item in value.content]
    return UNKNOWN if isinstance(value.content, dict) else value.content


def _copied(value: _Value, budget: Budget) -> _Value:
    """MMEngine copies a base's values, so that changing a variable leaves the places that used it alone."""
    budget.spend()
    content = value.content
    if isinstance(content, dict):
        content = {key: _copied(item, budget) for key, item in content.items()}
    elif isinstance(content, list):
        content = [_copied(item, budget) for item in content]
    return _Value(content, value.where)


def _items(container: Any, key: Any) -> list[_Value]:
    """The item under this key, if there is one; all of them if the key is UNKNOWN."""
    if isinstance(container, dict):
        return list(container.values()) if key is UNKNOWN else [container[key]] if key in container else []
    if isinstance(container, list) and key is UNKNOWN:
        return container
    return [container[key]] if _takes(container, key) else []


def _takes(container: Any, key: Any) -> bool:
    """Whether `container[key] = ...` can be followed."""
    if isinstance(container, list):
        return key in range(-len(container), len(container))
    return isinstance(container, dict) and key is not UNKNOWN


class _File:
    def __init__(self, origin: str, folder: Path | None, budget: Budget, bases: _Bases) -> None:
        self.origin, self.folder, self.budget, self.bases = origin, folder, budget, bases
        self.inherited: dict[str, _Value] = {}
        self.names: dict[str, _Value] = {}
        self.functions: dict[str, ast.FunctionDef] = {}

    def read(self, text: str) -> dict[str, _Value]:
        self.budget.spend(files=1)
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(_BASE_REFERENCE.sub(r"\1", text))
        except (SyntaxError, ValueError, MemoryError) as error:
            where = f"{self.origin}:{getattr(error, 'lineno', None) or 1}"
            raise WeightportError(
                f"{where}: not valid Python: {getattr(error, 'msg', error)}.", "Correct the config.", where
            ) from error
        for statement in tree.body:
            self._run(statement)
        return self._merged(self.inherited, self.names)

    def _merged(self, base: dict[str, _Value], changes: dict[str, _Value]) -> dict[str, _Value]:
        self.budget.spend(len(base) + len(changes))
        merged = dict(base)
        for key, value in changes.items():
            if isinstance(value.content, dict):
                own = dict(value.content)
                replaces = own.pop("_delete_", _Value(False, "")).content
                below = base[key].content if key in base and not replaces else {}
                value = _Value(self._merged(below if isinstance(below, dict) else {}, own), value.where)
            merged[key] = value
        return merged

    def _base(self, name: str) -> dict[str, _Value]:
        path = self.folder / name.replace("\\", "/") if self.folder else None
        if path is None or path.suffix != ".py" or not os.path.isfile(path):
            self.bases.absent.append(name)
            return {}
        self.bases.read.append(str(path))
        values = _File(str(path), path.parent, self.budget, self.bases).read(read_text(path))
        return {name: _copied(value, self.budget) for name, value in values.items()}

    def _run(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign([ast.Name("_base_")], given):
                bases = _plain(self.evaluate(given), self.budget)
                for name in bases if isinstance(bases, list) else [bases]:
                    self.inherited |= self._base(str(name))
            case ast.Assign(targets, given):
                value = self.evaluate(given)
                for target in targets:
                    self._assign(target, value)
            case ast.AnnAssign(target, _, ast.expr() as given):
                self._assign(target, self.evaluate(given))
            case ast.With([ast.withitem(ast.Call(ast.Name("read_base")))], body):
                for line in (line for line in body if isinstance(line, ast.ImportFrom)):
                    name = "../" * (line.level - 1) + str(line.module).replace(".", "/") + ".py"
                    self.names |= self._base(name)
            case ast.ImportFrom(module, imported):
                are_classes = str(module).startswith(_CLASS_PACKAGES)
                for alias in imported:
                    content = alias.name if are_classes else UNKNOWN
                    self.names[alias.asname or alias.name] = self._at(content, statement)
            case ast.Expr(ast.Call(ast.Attribute(owner, "update" | "merge"), arguments, keywords)):
                target_value, changes = self.evaluate(owner), self._dict_call(arguments, keywords)
                if isinstance(target_value.content, dict) and isinstance(changes, dict):
                    target_value.content.update(
                        changes
                        if self._is_plain_dict(target_value)
                        else self._merged(target_value.content, changes)
                    )
                else:
                    self._forget(statement)
            case ast.Expr(ast.Call(ast.Attribute(owner, "pop"), [key, *_])):
                self._delete(ast.Subscript(owner, key, ast.Del()))
            case ast.Expr(ast.Call(ast.Attribute(owner, "append" | "insert" | "extend" as method), added)):
                self._grow(self.evaluate(owner), method, [self.evaluate(one) for one in added])
            case ast.Delete(targets):
                for target in targets:
                    self._delete(target)
            case ast.FunctionDef(name):
                self.functions[name] = statement
            case ast.Import() | ast.ClassDef():
                pass
            case _:
                self._forget(statement)

    def _is_plain_dict(self, value: _Value) -> bool:
        """This file's own dicts are Python's. A base's are MMEngine's, whose `update` merges in depth."""
        return value.where.rpartition(":")[0] == self.origin and value.content is not self.inherited

    def _grow(self, owner: _Value, method: str, arguments: list[_Value]) -> None:
        match owner.content, method, arguments:
            case list(items), "append", [item]:
                items.append(item)
            case list(items), "insert", [_Value(int(place)), item] if abs(place) < MAX_VALUES:
                items.insert(place, item)
            case list(items), "extend", [_Value(list(more))]:
                self.budget.spend(len(more))
                items.extend(more)
            case _:
                owner.content = UNKNOWN

    def _forget(self, code: ast.AST, parameters: dict[str, list[_Value]] | None = None) -> None:
        """What a loop, a branch, a function or other code that is not followed may change becomes unknown."""
        local = dict(parameters or {})
        for node in ast.walk(code):
            self.budget.spend()
            match node:
                case ast.Assign([ast.Name(name) as target], source):
                    local[name] = [*self._meant(target, local), *self._meant(source, local)]
                case ast.Call(ast.Name(name), arguments, keywords) if name in self.functions:
                    passed = [*arguments, *(keyword.value for keyword in keywords)]
                    self._forget_call(name, [value for one in passed for value in self._meant(one, local)])
                case ast.For(target, source):
                    items = [i for one in self._meant(source, local) for i in _items(one.content, UNKNOWN)]
                    local |= {name.id: items for name in ast.walk(target) if isinstance(name, ast.Name)}
                case ast.Name(name, ast.Store() | ast.Del()):
                    self.names[name] = self._at(UNKNOWN, node)
                case ast.Attribute(owner, _, ctx) | ast.Subscript(owner, _, ctx):
                    for value in () if isinstance(ctx, ast.Load) else self._meant(owner, local):
                        if _takes(value.content, key := self._key(node)):
                            value.content[key] = self._at(UNKNOWN, node)
                        elif key is UNKNOWN:
                            value.content = UNKNOWN
                case ast.Call(ast.Attribute(owner, method)) if method in _MUTATORS:
                    for value in self._meant(owner, local):
                        # A step that is added to a pipeline leaves the other steps as they were.
                        if _is_steps(value.content) and method in ("append", "insert", "extend"):
                            value.content.append(self._at(UNKNOWN, node))
                        else:
                            value.content = UNKNOWN

    def _forget_call(self, name: str, arguments: list[_Value]) -> None:
        function = self.functions.pop(name)  # so that a call to itself is not entered
        own = (node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg))
        self._forget(function, dict.fromkeys(own, arguments))
        self.functions[name] = function

    def _meant(self, node: ast.expr, local: dict[str, list[_Value]]) -> list[_Value]:
        """Every value that an expression may stand for. `local` has those of each local variable."""
        match node:
            case ast.Name(name) if name in local:
                values = local[name]
            case ast.Subscript(owner, ast.Slice()) | ast.Call(ast.Attribute(owner, "items" | "values")):
                values = self._meant(owner, local)
            case ast.Call(ast.Name("enumerate" | "zip" | "reversed" | "list"), arguments):
                values = [value for argument in arguments for value in self._meant(argument, local)]
            case ast.Attribute(owner) | ast.Subscript(owner):
                key = self._key(node)
                values = [item for one in self._meant(owner, local) for item in _items(one.content, key)]
            case _:
                values = [self.evaluate(node)]
        self.budget.spend(len(values))
        return values

    def _delete(self, target: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self.names.pop(target.id, None)
        elif isinstance(target, ast.Attribute | ast.Subscript):
            owner, key = self.evaluate(target.value), self._key(target)
            if key is UNKNOWN:
                owner.content = UNKNOWN
            with suppress(LookupError, TypeError):
                del owner.content[key]

    def _at(self, content: Any, node: ast.expr | ast.stmt) -> _Value:
        return _Value(content, f"{self.origin}:{node.lineno}")

    def _assign(self, target: ast.expr, value: _Value) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = value
            case ast.Attribute(owner) | ast.Subscript(owner) if _takes(
                container := self.evaluate(owner).content, key := self._key(target)
            ):
                container[key] = value
            case _:
                self._forget(target)

    def _key(self, node: ast.Attribute | ast.Subscript) -> Any:
        key = node.attr if isinstance(node, ast.Attribute) else self.evaluate(node.slice).content
        return key if isinstance(key, str | int) else UNKNOWN

    def evaluate(self, node: ast.expr) -> _Value:
        self.budget.spend()
        match node:
            case ast.Name("_base_"):
                return self._at(self.inherited, node)
            case ast.Name(name) if name in self.names:
                return self.names[name]
            case ast.Attribute(owner) | ast.Subscript(owner):
                container, key = self.evaluate(owner).content, self._key(node)
                found = [] if key is UNKNOWN else _items(container, key)
                return found[0] if found else self._at(UNKNOWN, node)
        return self._at(self._content(node), node)

    def _content(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.List(items) | ast.Tuple(items):
                return [self.evaluate(item) for item in items]
            case ast.ListComp(item, [ast.comprehension(ast.Name(name), source, [])]):
                return self._each(item, name, self.evaluate(source).content)
            case ast.Dict(keys, values):
                names = (None if key is None else str(self.evaluate(key).content) for key in keys)
                return self._dict_call([], list(map(ast.keyword, names, values)))
            case ast.Call(ast.Name("dict"), arguments, keywords):
                return self._dict_call(arguments, keywords)
            case ast.Call(ast.Name("len"), [argument]):
                items = self.evaluate(argument).content
                return len(items) if isinstance(items, list | dict) else UNKNOWN
            case ast.Call(ast.Attribute(_, method)) if method in _MUTATORS:
                self._forget(node)
            case ast.Call(ast.Name(name)) if name in self.functions:
                self._forget(node)
            case ast.UnaryOp(ast.USub(), operand):
                return _calculate(operator.sub, 0, self.evaluate(operand).content)
            case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
                return self._combined(sign, self.evaluate(left).content, self.evaluate(right).content)
        return UNKNOWN

    def _each(self, item: ast.expr, name: str, values: Any) -> Any:
        if not isinstance(values, list):
            return UNKNOWN
        outer, items = self.names, []
        for value in values:
            self.budget.spend(len(outer))
            self.names = outer | {name: value}
            items.append(self.evaluate(item))
        self.names = outer
        return items

    def _combined(self, sign: ast.operator, left: Any, right: Any) -> Any:
        match left, sign, right:
            case list(), ast.Add(), list():
                self.budget.spend(len(left) + len(right))
                return left + right
            case list(), ast.Mult(), int() if 0 <= right <= _MOST_REPEATS:
                self.budget.spend(len(left) * right)
                return left * right
            case str(), ast.Add(), str() if len(left) + len(right) <= _LONGEST_PATH:
                return left + right
        return _calculate(_ARITHMETIC[type(sign)], left, right)

    def _dict_call(self, arguments: list[ast.expr], keywords: list[ast.keyword]) -> Any:
        content: dict[str, _Value] = {}
        for name, node in [
            *((None, argument) for argument in arguments),
            *((k.arg, k.value) for k in keywords),
        ]:
            value = self.evaluate(node)
            if name is not None:
                content[name] = value
            elif isinstance(value.content, dict):
                self.budget.spend(len(value.content))
                content |= value.content
            else:
                return UNKNOWN
        return content


def _calculate(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Numbers only, and modest ones: repeated products of anything else could fill the memory."""
    if not all(isinstance(number, int | float) and abs(number) < 1e15 for number in (left, right)):
        return UNKNOWN
    try:
        return operation(left, right)
    except (ArithmeticError, ValueError):
        return UNKNOWN
