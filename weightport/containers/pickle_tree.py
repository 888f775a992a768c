"""Flatten what `unpickler` returns into tensors and plain values, keyed by dotted path."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from weightport.containers import pickled_numpy, pickled_torch, refusals
from weightport.containers.arrays import Contents
from weightport.containers.pickled_torch import Storage, Storages
from weightport.containers.unpickler import Blob, Call, Global, Persistent, Unpickler, as_text, dictionary_key
from weightport.model.tensors import Tensor

_NOT_PLAIN: Any = object()
_PARAMETERS = {"torch._utils._rebuild_parameter", "torch._utils._rebuild_parameter_with_state"}
_VARIABLES = {"torch.nn.parameter.Parameter", "torch.autograd.variable.Variable"}  # before torch 1.0
_SUBCLASSES = {"torch._tensor._rebuild_from_type", "torch._tensor._rebuild_from_type_v2"}
_SETS = {f"{module}.{kind}" for module in ("builtins", "__builtin__") for kind in ("set", "frozenset")}
_MODULE_PARTS = ("_parameters", "_buffers", "_modules")
_MOST_ITEMS = 64  # in a module's attribute; more is data and no setting
_RECONSTRUCTORS = {"copy_reg._reconstructor", "copyreg._reconstructor"}


class _Place(NamedTuple):
    """The full path, and the part of it from the innermost dictionary on."""

    path: str = ""
    key: str = ""

    def item(self, name: object) -> "_Place":
        return _Place(f"{self.path}.{name}" if self.path else str(name), str(name))

    def part(self, name: object) -> "_Place":
        return _Place(self.item(name).path, f"{self.key}.{name}" if self.key else str(name))


def _class_of(call: Call) -> str:
    match call:
        case Call(name, (Global(kind), *_)) if name in _RECONSTRUCTORS:
            return kind
    return call.name


class Flattener:
    def __init__(self, contents: Contents, steps: refusals.Budget, storages: Storages | None = None) -> None:
        self._owner, self._contents, self._steps, self._storages = contents.owner, contents, steps, storages
        self._values = refusals.Budget(self._owner, refusals.MAX_VALUES, "values")
        self.text = refusals.Budget(self._owner, refusals.MAX_TEXT_BYTES, "characters of names and text")
        self._ancestors: set[int] = set()
        self._explored: set[int] = set()
        self._inert: dict[str, None] = {}
        self._unread: list[str] = []

    def add(self, tree: Any, path: str = "") -> None:
        self._explored.clear()  # an earlier tree's identities may have been reused
        self._visit(tree, _Place(path, path))

    def flatten(self, tree: Any, path: str = "") -> Contents:
        self.add(tree, path)
        self.finish()
        return self._contents

    def finish(self) -> None:
        self._contents.passed_over("values that are not dense numeric tensors", self._unread)
        if self._inert:
            names = list(self._inert)
            more = f" and {len(names) - 5} more" if len(names) > 5 else ""
            self._contents.notes.append(
                f"The pickle asks for code, which was neither imported nor run: {', '.join(names[:5])}{more}."
            )

    def _visit(self, node: Any, place: _Place, in_module: bool = False) -> None:
        refusals.check_name(self._owner, len(place.path))
        self._values.spend(4)
        self.text.spend(len(place.path))
        if id(node) in self._ancestors:
            return
        value = self._plain(node, 0)
        if value is not _NOT_PLAIN:
            if value is not None:
                self._contents.metadata[place.path] = value
            return
        refusals.check_depth(self._owner, len(self._ancestors))
        self._ancestors.add(id(node))
        if isinstance(node, dict):
            self._visit_items(node.items(), place)
        elif isinstance(node, list | tuple):
            for index, element in enumerate(node):
                self._visit(element, place.part(index))
        elif isinstance(node, Call):
            self._visit_call(node, place, in_module)
        elif isinstance(node, Persistent) and Storage.parse(self._owner, node):
            self._unread.append(place.path)
        self._ancestors.remove(id(node))

    def _visit_items(self, items: Iterable[tuple[Any, Any]], place: _Place) -> None:
        for name, value in items:
            self._visit(value, place.item(name))

    def _plain(self, node: Any, depth: int) -> Any:
        """Text, a number or nested lists of them, else `_NOT_PLAIN`."""
        self._values.spend()
        if node is None or isinstance(node, int | float):
            return node
        if isinstance(node, Call):
            if node.name in pickled_numpy.SCALARS:
                return pickled_numpy.scalar(self._owner, node)
            match node:
                case Call(name, (list() | tuple() as members,)) if name in _SETS or name == "torch.Size":
                    node = members
                case _:
                    node = pickled_numpy.string_of(node)
        if isinstance(node, str | bytes | Blob):
            text = as_text(node)
            self.text.spend(len(text or ""))
            return text
        if not isinstance(node, list | tuple) or depth > 8:
            return _NOT_PLAIN
        values = []
        for element in node:
            values.append(self._plain(element, depth + 1))
            if values[-1] is _NOT_PLAIN:
                return _NOT_PLAIN
        return values

    def _visit_call(self, call: Call, place: _Place, in_module: bool) -> None:
        inside = place if in_module else _Place(place.path)  # a module's keys start at the outermost one
        match call:
            case Call(name) if name in pickled_numpy.ARRAYS:
                self._visit_array(call, place)
            case Call(name) if name in pickled_torch.VIEWS:
                self._add(self._view(call, place), place)
            case Call(name, (data, *_)) if name in _PARAMETERS:
                self._visit(data, place)
            case Call(name, (Call() as data, *_)) | Call(name, _, (Call() as data, *_)) if name in _VARIABLES:
                self._visit(data, place)
            case Call(name, (Global(rebuild), _, arguments, *_)) if name in _SUBCLASSES:
                self._visit(Call(rebuild, arguments), place)
            case Call(name) if name.startswith("torch._utils._rebuild_"):  # sparse, quantised, meta
                self._unread.append(place.path)
            case Call("collections.OrderedDict"):
                self._visit_items(self._items(call).items(), place)
                self._keep_versions(call, place)
            case Call(state={"_parameters": _, "_modules": _}):
                self._note_code(call)
                self._keep_attributes({"__class__": _class_of(call).rpartition(".")[2]} | call.state, place)
                self._visit_module(call.state, inside)
            case Call(name, _, dict(attributes)) if name.startswith("__torch__."):
                for attribute, value in attributes.items():
                    if not str(attribute).startswith("_is_full_backward") and attribute != "training":
                        self._visit(value, inside.part(attribute), in_module=True)
            case _:
                self._visit_unknown(call, place)

    def _visit_array(self, call: Call, place: _Place) -> None:
        found = pickled_numpy.array(self._owner, place.key, call)
        if isinstance(found, Tensor):
            self._add(found, place)
        elif found is None:
            self._unread.append(place.path)
        else:  # np.save wraps a dictionary in an array of one object
            self._visit(found[0] if len(found) == 1 else found, place)

    def _view(self, call: Call, place: _Place) -> Tensor:
        reference: object
        match call.arguments:
            case (Persistent() as reference, *_):
                storages = self._storages
            case (Call("torch.storage._load_from_bytes", (data,)), *_):  # pickle.dump of a tensor
                embedded = pickled_numpy.string_bytes(self._owner, "a storage", data)
                if isinstance(data, Call):
                    self._values.spend(embedded.size // 4096)
                reference, storages = pickled_torch.load_legacy(Unpickler(embedded, self._steps))
            case _:
                reference = storages = None
        storage = Storage.parse(self._owner, reference) if isinstance(reference, Persistent) else None
        if storage is None or storages is None:
            cause = f"the data of the tensor {refusals.shown(place.key)} is not in the file"
            raise refusals.damaged(self._owner, cause)
        return pickled_torch.view(place.key, call, storage, storages)

    def _visit_module(self, state: dict[Any, Any], place: _Place) -> None:
        """An `nn.Module`, under the names that its `state_dict()` would give."""
        hidden = self._plain(state.get("_non_persistent_buffers_set"), 0)
        hidden = {name for name in hidden if isinstance(name, str)} if isinstance(hidden, list) else set()
        for part in _MODULE_PARTS:
            for name, value in self._items(state.get(part)).items():
                if name not in hidden:
                    self._visit(value, place.part(name), in_module=True)

    def _keep_attributes(self, attributes: dict[Any, Any], place: _Place, *, is_helper: bool = False) -> None:
        """A module's, and those of the dictionaries and helper objects that it holds directly."""
        self._values.spend(len(attributes) // 4)
        for name, value in attributes.items():
            held = value.state if isinstance(value, Call) else value
            if isinstance(held, dict):
                if not is_helper and name not in _MODULE_PARTS and len(held) <= _MOST_ITEMS:
                    self._keep_attributes(held, place.item(name), is_helper=True)
            elif not isinstance(value, list | tuple) or len(value) <= _MOST_ITEMS:
                self.text.spend(len(path := place.item(name).path))
                if (plain := self._plain(value, 0)) is not _NOT_PLAIN:
                    self._contents.module_attributes[path] = plain

    def _visit_unknown(self, call: Call, place: _Place) -> None:
        """Whatever it would have been, the values given to it may hold tensors."""
        if id(call) in self._explored:  # configs link to their parents and siblings, without end of paths
            return
        self._explored.add(id(call))
        self._note_code(call)
        match call:
            case Call(name, (_, _, content)) if name in _RECONSTRUCTORS:
                self._visit(content, place)
            case Call(_, (dict() as content,)):
                self._visit(content, place)
            case Call(_, arguments) if arguments != () and self._plain(arguments, 0) is _NOT_PLAIN:
                self._visit(arguments, place)
        for content in (call.items, call.elements):
            self._visit(content, place)
        match call.state:
            case dict(attributes):  # attribute dictionaries often keep each item twice
                items = call.items or {}
                self._visit_items(((k, v) for k, v in attributes.items() if k not in items), place)
                self._values.spend(len(attributes))
            case state:
                self._visit(state, place.part("state"))

    def _note_code(self, call: Call) -> None:
        name = _class_of(call)
        if name and not name.startswith(("collections.", "torch.device", "torch.jit._pickle.")):
            self._inert[refusals.shown(name).strip("'")] = None

    def _items(self, node: Any) -> dict[Any, Any]:
        """Of a dictionary or an `OrderedDict`, to which Python 2 passes its pairs as an argument."""
        items = dict(node) if isinstance(node, dict) else {}
        if isinstance(node, Call):
            match node.arguments:
                case (list() | tuple() as pairs,):
                    self._values.spend(len(pairs))
                    for pair in pairs:
                        if isinstance(pair, list | tuple) and len(pair) == 2:
                            items[dictionary_key(pair[0], len(items))] = pair[1]
            items.update(node.items or {})
        self._values.spend(len(items))
        return items

    def _keep_versions(self, state_dict: Call, place: _Place) -> None:
        modules = self._items(self._items(state_dict.state).get("_metadata"))
        versions = {str(name): self._items(entry).get("version") for name, entry in modules.items()}
        if versions := {name: version for name, version in versions.items() if isinstance(version, int)}:
            self._contents.metadata[place.item("_metadata").path] = versions

    def _add(self, tensor: Tensor, place: _Place) -> None:
        tensors = self._contents.tensors
        refusals.check_count(self._owner, len(tensors) + 1)
        path = place.path or "tensor"
        if path in tensors:
            path = f"{path}#{len(tensors)}"
            self._contents.notes.append(
                f"Two tensors have the path {place.path}; the second is named {path}."
            )
        key = path if path != place.path else tensor.key
        tensors[path] = Tensor(key, tensor.shape, tensor.dtype, tensor.load)
