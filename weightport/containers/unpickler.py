"""An unpickler that imports nothing and calls nothing.

Where Python's would import a name, this one keeps the name; where Python's would call it, this one
keeps the arguments. `pickle_tree` then recognises the records that describe arrays. Long strings stay in
the file until they are needed. The `pickle` module is not used: even with `find_class` overridden, it
allocates whatever a length or a memo index asks for, and it cannot leave data in the file.
"""

import codecs
import io
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from weightport.containers import refusals
from weightport.containers.byte_range import ByteRange

_LAZY_BYTES = 1024
_MAX_PROTOCOL = 5

# bytes: as they are. text: UTF-8. The other two are protocol 0's escaped lines.
Coding = Literal["bytes", "text", "quoted-bytes", "escaped-text"]


@dataclass(frozen=True, slots=True)
class Global:
    name: str  # module.attribute


@dataclass(frozen=True, slots=True, eq=False)
class Persistent:
    """A reference to data that is stored outside the pickle."""

    identity: Any


@dataclass(slots=True, eq=False)
class Call:
    """The object that `name(*arguments)` would have made, with what the pickle then put into it."""

    name: str
    arguments: Any
    state: Any = None
    items: dict[Any, Any] | None = None
    elements: list[Any] | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Blob:
    """A long string, left in the file."""

    data: ByteRange
    coding: Coding

    def value(self) -> str | bytes:
        try:
            return _decoded(self.data.read(), self.coding)
        except ValueError:
            raise refusals.damaged(self.data.name, "a string in its pickle is wrongly encoded") from None


def _decoded(raw: bytes, coding: Coding) -> str | bytes:
    if coding == "text":
        return raw.decode("utf-8", "surrogatepass")
    if coding == "escaped-text":
        return raw.decode("raw-unicode-escape")
    if coding == "quoted-bytes":
        if len(raw) < 2 or raw[0] != raw[-1] or raw[0] not in b"'\"":
            raise ValueError("a string is not quoted")
        return codecs.escape_decode(raw[1:-1])[0]
    return raw


def as_text(value: Any) -> str | None:
    """The text of any kind of string, Python 2's included. None for other values and for huge strings."""
    if isinstance(value, Blob) and value.data.size <= refusals.MAX_HEADER_BYTES:
        value = value.value()
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.decode("latin1")
    return value if isinstance(value, str) else None


def step_budget(name: str) -> refusals.Budget:
    return refusals.Budget(name, refusals.MAX_PICKLE_STEPS, "steps of pickle instructions")


class Unpickler:
    """Reads the pickles of a source one after another.

    Attributes:
        persistent: every outside reference met so far.
    """

    def __init__(
        self,
        source: ByteRange,
        budget: refusals.Budget,
        start: int = 0,
        resolve: Callable[[Any], Any] | None = None,
        object_keys: bool = False,
    ) -> None:
        """`resolve` gives the value for an outside reference, in place of a `Persistent`.

        Without `object_keys`, a dictionary's key that is an object is replaced by its position.
        """
        self._resolve, self._object_keys = resolve, object_keys
        self.source = source
        self._budget = budget
        self._stream = source.stream()
        self._stream.seek(start)
        self._stack: list[Any] = []
        self._below_marks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._text_budget = refusals.Budget(source.name, refusals.MAX_TEXT_BYTES, "bytes of short strings")
        self.persistent: list[Persistent] = []

    @property
    def position(self) -> int:
        return self._stream.tell()

    def raw(self, size: int, what: str = "its contents") -> ByteRange:
        """The next bytes, left in the file: a long string, or data that lies between two pickles."""
        data = self.source.window(self.position, size, what)
        self._stream.seek(size, io.SEEK_CUR)
        return data

    def load(self) -> Any:
        self._stack, self._below_marks, self._memo = [], [], {}
        read, name, left = self._stream.read, self.source.name, self._budget.left
        try:
            while left > 0:
                opcode = read(1)
                if step := _STEPS.get(opcode):
                    step[0](self)
                    left -= step[1]
                elif opcode == b".":
                    self._budget.left = left - 1
                    return self._stack.pop()
                elif opcode:
                    raise ValueError(f"0x{opcode.hex()} is not an instruction")
                else:
                    raise EOFError
        except (EOFError, struct.error):
            raise refusals.truncated(name, "its pickle stops before its end") from None
        except (IndexError, KeyError, ValueError) as error:
            cause = str(error)[:80] if isinstance(error, ValueError) else "it uses a value that it never made"
            raise refusals.damaged(name, f"its pickle breaks at byte {self.position:,} ({cause})") from None
        raise self._budget.refusal()

    def _take(self, size: int) -> bytes:
        data = self._stream.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def _line(self) -> bytes:
        line = self._stream.readline(_LAZY_BYTES)
        if not line.endswith(b"\n"):
            raise EOFError if len(line) < _LAZY_BYTES else ValueError("a line is too long")
        return line[:-1]

    def _push_line(self, coding: Coding) -> None:
        start = self.position
        while not (piece := self._stream.readline(refusals.MIB)).endswith(b"\n"):
            if not piece:
                raise EOFError
        size = self.position - start - 1
        if size > _LAZY_BYTES:
            self._stack.append(Blob(self.source.window(start, size), coding))
        else:
            self._text_budget.spend(size)
            self._stack.append(_decoded(piece[:-1], coding))

    def _push_string(self, size: int, coding: Coding) -> None:
        if size > _LAZY_BYTES:
            self._stack.append(Blob(self.raw(size, "a value in its pickle"), coding))
        else:
            self._text_budget.spend(size)
            self._stack.append(_decoded(self._take(size), coding))

    def _push_long(self, size: int) -> None:
        if size > _LAZY_BYTES:
            raise ValueError("a number is too long")
        self._text_budget.spend(size)
        self._stack.append(int.from_bytes(self._take(size), "little", signed=True))

    def _push_decimal(self) -> None:
        line = self._line()
        self._stack.append(line == b"01" if line in (b"00", b"01") else int(line.removesuffix(b"L")))

    def _mark(self) -> None:
        self._below_marks.append(self._stack)
        self._stack = []

    def _marked(self) -> list[Any]:
        values, self._stack = self._stack, self._below_marks.pop()
        return values

    def _popped(self, count: int) -> list[Any]:
        if len(self._stack) < count:
            raise IndexError
        values = self._stack[-count:]
        del self._stack[-count:]
        return values

    def _push(self, value: Any) -> None:
        self._stack.append(value)

    def _remember(self, index: int) -> None:
        if not 0 <= index < 1 << 32:
            raise ValueError("a memo index is out of range")
        self._memo[index] = self._stack[-1]

    def _extend(self, values: list[Any]) -> None:
        target = self._stack[-1]
        if isinstance(target, Call):
            target.elements = target.elements or []
            target = target.elements
        if not isinstance(target, list):
            raise ValueError("it appends to something other than a list")
        target.extend(values)

    def _set_items(self, values: list[Any]) -> None:
        target = self._stack[-1]
        if isinstance(target, Call):
            target.items = target.items or {}
            target = target.items
        if not isinstance(target, dict) or len(values) % 2:
            raise ValueError("it sets an item of something other than a dictionary")
        for key, value in zip(values[::2], values[1::2], strict=True):
            as_it_is = self._object_keys and isinstance(key, Call)  # which hashes by identity
            target[key if as_it_is else dictionary_key(key, len(target))] = value

    def _push_dictionary(self) -> None:
        values = self._marked()
        self._stack.append({})
        self._set_items(values)

    def _global(self, module: Any, attribute: Any) -> Global:
        if not isinstance(module, str | bytes) or not isinstance(attribute, str | bytes):
            raise ValueError("a global has no name")
        self._text_budget.spend(len(module) + len(attribute))
        return Global(f"{as_text(module)}.{as_text(attribute)}")

    def _call(self, function: Any, arguments: Any) -> None:
        self._stack.append(Call(function.name if isinstance(function, Global) else "", arguments))

    def _instantiate(self) -> None:
        function, *arguments = self._marked()
        self._call(function, tuple(arguments))

    def _build(self) -> None:
        state = self._stack.pop()
        if isinstance(self._stack[-1], Call):
            self._stack[-1].state = state

    def _refer(self, identity: Any) -> None:
        self.persistent.append(Persistent(identity))
        self._stack.append(self._resolve(identity) if self._resolve else self.persistent[-1])

    def _check_protocol(self) -> None:
        protocol = self._take(1)[0]
        if protocol > _MAX_PROTOCOL:
            raise refusals.unsupported(self.source.name, f"is a pickle of protocol {protocol}")

    def _refuse_buffer(self) -> None:
        raise refusals.unsupported(self.source.name, "is a pickle whose data was kept out of band")


def dictionary_key(key: Any, position: int) -> str | int:
    """Only text and small integers are hashed: nested tuples overflow the stack, and big numbers collide."""
    if type(key) is str or (type(key) is int and abs(key) < 1 << 60):
        return key
    if isinstance(key, Blob):
        refusals.check_name(key.data.name, key.data.size)
    text = as_text(key)
    return f"#{position}" if text is None else text


def _number(layout: str) -> Callable[[Unpickler], Any]:
    unpack, size = struct.Struct(layout).unpack, struct.calcsize(layout)
    return lambda machine: unpack(machine._stream.read(size))[0]


_U8, _U16, _U32, _U64, _I32, _F64 = map(_number, ("<B", "<H", "<I", "<Q", "<i", ">d"))

# Every opcode of protocols 0 to 5 but STOP, with its name in `pickletools`. Sets are read as lists.
_ACTIONS: dict[bytes, Callable[[Unpickler], Any]] = {
    b"\x80": Unpickler._check_protocol,  # PROTO
    b"\x95": _U64,  # FRAME
    b"(": Unpickler._mark,  # MARK
    b"0": lambda m: m._stack.pop() if m._stack else m._marked(),  # POP
    b"1": Unpickler._marked,  # POP_MARK
    b"2": lambda m: m._stack.append(m._stack[-1]),  # DUP
    b"N": lambda m: m._stack.append(None),  # NONE
    b"\x88": lambda m: m._stack.append(True),  # NEWTRUE
    b"\x89": lambda m: m._stack.append(False),  # NEWFALSE
    b"I": Unpickler._push_decimal,  # INT
    b"L": Unpickler._push_decimal,  # LONG
    b"K": lambda m: m._stack.append(_U8(m)),  # BININT1
    b"M": lambda m: m._stack.append(_U16(m)),  # BININT2
    b"J": lambda m: m._stack.append(_I32(m)),  # BININT
    b"\x8a": lambda m: m._push_long(_U8(m)),  # LONG1
    b"\x8b": lambda m: m._push_long(_U32(m)),  # LONG4
    b"F": lambda m: m._stack.append(float(m._line())),  # FLOAT
    b"G": lambda m: m._stack.append(_F64(m)),  # BINFLOAT
    b"S": lambda m: m._push_line("quoted-bytes"),  # STRING
    b"V": lambda m: m._push_line("escaped-text"),  # UNICODE
    b"U": lambda m: m._push_string(_U8(m), "bytes"),  # SHORT_BINSTRING
    b"T": lambda m: m._push_string(_U32(m), "bytes"),  # BINSTRING
    b"C": lambda m: m._push_string(_U8(m), "bytes"),  # SHORT_BINBYTES
    b"B": lambda m: m._push_string(_U32(m), "bytes"),  # BINBYTES
    b"\x8e": lambda m: m._push_string(_U64(m), "bytes"),  # BINBYTES8
    b"\x96": lambda m: m._push_string(_U64(m), "bytes"),  # BYTEARRAY8
    b"\x8c": lambda m: m._push_string(_U8(m), "text"),  # SHORT_BINUNICODE
    b"X": lambda m: m._push_string(_U32(m), "text"),  # BINUNICODE
    b"\x8d": lambda m: m._push_string(_U64(m), "text"),  # BINUNICODE8
    b"\x97": Unpickler._refuse_buffer,  # NEXT_BUFFER
    b"\x98": Unpickler._refuse_buffer,  # READONLY_BUFFER
    b")": lambda m: m._stack.append(()),  # EMPTY_TUPLE
    b"\x85": lambda m: m._push((m._stack.pop(),)),  # TUPLE1
    b"\x86": lambda m: m._push(tuple(m._popped(2))),  # TUPLE2
    b"\x87": lambda m: m._push(tuple(m._popped(3))),  # TUPLE3
    b"t": lambda m: m._push(tuple(m._marked())),  # TUPLE
    b"]": lambda m: m._stack.append([]),  # EMPTY_LIST
    b"\x8f": lambda m: m._stack.append([]),  # EMPTY_SET
    b"l": lambda m: m._push(m._marked()),  # LIST
    b"\x91": lambda m: m._push(m._marked()),  # FROZENSET
    b"a": lambda m: m._extend([m._stack.pop()]),  # APPEND
    b"e": lambda m: m._extend(m._marked()),  # APPENDS
    b"\x90": lambda m: m._extend(m._marked()),  # ADDITEMS
    b"}": lambda m: m._stack.append({}),  # EMPTY_DICT
    b"d": Unpickler._push_dictionary,  # DICT
    b"s": lambda m: m._set_items(m._popped(2)),  # SETITEM
    b"u": lambda m: m._set_items(m._marked()),  # SETITEMS
    b"p": lambda m: m._remember(int(m._line())),  # PUT
    b"q": lambda m: m._remember(_U8(m)),  # BINPUT
    b"r": lambda m: m._remember(_U32(m)),  # LONG_BINPUT
    b"\x94": lambda m: m._remember(len(m._memo)),  # MEMOIZE
    b"g": lambda m: m._stack.append(m._memo[int(m._line())]),  # GET
    b"h": lambda m: m._stack.append(m._memo[_U8(m)]),  # BINGET
    b"j": lambda m: m._stack.append(m._memo[_U32(m)]),  # LONG_BINGET
    b"c": lambda m: m._push(m._global(m._line(), m._line())),  # GLOBAL
    b"\x93": lambda m: m._push(m._global(*m._popped(2))),  # STACK_GLOBAL
    b"\x82": lambda m: m._push(Global(f"copyreg.extension{_U8(m)}")),  # EXT1
    b"\x83": lambda m: m._push(Global(f"copyreg.extension{_U16(m)}")),  # EXT2
    b"\x84": lambda m: m._push(Global(f"copyreg.extension{_I32(m)}")),  # EXT4
    b"R": lambda m: m._call(*m._popped(2)),  # REDUCE
    b"\x81": lambda m: m._call(*m._popped(2)),  # NEWOBJ
    b"\x92": lambda m: m._call(*m._popped(3)[:2]),  # NEWOBJ_EX
    b"i": lambda m: m._call(m._global(m._line(), m._line()), tuple(m._marked())),  # INST
    b"o": Unpickler._instantiate,  # OBJ
    b"b": Unpickler._build,  # BUILD
    b"P": lambda m: m._refer(m._line()),  # PERSID
    b"Q": lambda m: m._refer(m._stack.pop()),  # BINPERSID
}
# What each costs in the budget, so that the slow ones cannot make a refusal slow.
_COSTS = {
    **dict.fromkeys(b"qrhj\x94\x86\x87tae", 2),
    **dict.fromkeys(b"ILFpgUTCB\x8a\x8b\x8c\x8d\x8e\x96XQP", 4),
    **dict.fromkeys(b"SVdsuoR\x81\x82\x83\x84\x92", 6),
    **dict.fromkeys(b"ci\x93", 16),
}
_STEPS = {opcode: (action, _COSTS.get(opcode[0], 1)) for opcode, action in _ACTIONS.items()}
