"""A name with numbers in it, such as `layer{s-1}.{b}`, which can be both filled in and read back."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

# Numbers that follow from the architecture. They are written, and passed over on reading.
DERIVED = ("last_block",)
_SLOT = re.compile(r"(?:(\d{1,3})\*)?([a-z_]+)(?:\*(\d{1,3}))?([+-]\d{1,3})?(?::(\w+))?")


class _Codec(NamedTuple):
    regex: str
    write: Callable[[int, Mapping[str, int]], str]
    read: Callable[[str], int]


def _letter(number: int, _: Mapping[str, int]) -> str:
    return chr(ord("a") + number)


def _caffe_block(number: int, numbers: Mapping[str, int]) -> str:
    """a, b, c, but a, b1, b2 in the two long stages of ResNet-101 and deeper."""
    counted = numbers.get("depth", 0) > 50 and numbers.get("stage") in (3, 4)
    return f"b{number}" if counted and number else _letter(number, numbers)


_CODECS = {
    "": _Codec(r"0|[1-9][0-9]{0,3}", lambda number, _: str(number), int),
    "02": _Codec(r"[0-9]{2}", lambda number, _: f"{number:02}", int),
    "a": _Codec("[a-z]", _letter, lambda text: ord(text) - ord("a")),
    "caffe": _Codec("b[0-9]{1,3}|[a-z]", _caffe_block, lambda text: int(text[1:] or ord(text) - ord("a"))),
}


class _Slot(NamedTuple):
    variable: str
    factor: int
    offset: int
    codec: _Codec


@dataclass(frozen=True)
class Pattern:
    text: str
    parts: tuple[str | _Slot, ...]

    @staticmethod
    @lru_cache(maxsize=1024)  # the tables have most of their canonical names in common
    def parse(text: str) -> "Pattern":
        """Raises ValueError with a sentence that names the mistake."""
        pieces = re.split(r"\{([^{}]*)\}", text)
        if any("{" in piece or "}" in piece for piece in pieces[::2]):
            raise ValueError(f"{text} has an unmatched brace.")
        return Pattern(text, tuple(_slot(piece) if at % 2 else piece for at, piece in enumerate(pieces)))

    @cached_property
    def start(self) -> str:
        """The text before the first number."""
        return str(self.parts[0])

    @cached_property
    def _slots(self) -> tuple[_Slot, ...]:
        return tuple(part for part in self.parts if isinstance(part, _Slot))

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile(
            "".join(re.escape(p) if isinstance(p, str) else f"({p.codec.regex})" for p in self.parts)
        )

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset(slot.variable for slot in self._slots if slot.variable not in DERIVED)

    def under(self, prefix: str) -> "Pattern":
        return Pattern(prefix + self.text, (f"{prefix}{self.parts[0]}", *self.parts[1:]))

    def fill(self, numbers: Mapping[str, int]) -> str:
        return "".join(
            p if isinstance(p, str) else p.codec.write(p.factor * numbers[p.variable] + p.offset, numbers)
            for p in self.parts
        )

    def read(self, name: str) -> dict[str, int] | None:
        """The variables for which the pattern gives `name`, whole."""
        if not name.startswith(self.start):  # this spares most patterns their compilation
            return None
        if not self._slots:
            return {} if name == self.text else None
        if not (match := self._regex.fullmatch(name)):
            return None
        numbers: dict[str, int] = {}
        for slot, text in zip(self._slots, match.groups(), strict=True):
            number, rest = divmod(slot.codec.read(text) - slot.offset, slot.factor)
            if rest or number < 0 or numbers.setdefault(slot.variable, number) != number:
                return None
        return numbers


def _slot(text: str) -> _Slot:
    match = _SLOT.fullmatch(text.replace(" ", ""))
    if not match or int(match[1] or match[3] or 1) == 0:
        raise ValueError(f"{{{text}}} is not of the form {{v}}, {{v+1}}, {{2*v-1}} or {{v:a}}.")
    codec = match[5] or ""
    if codec not in _CODECS:
        raise ValueError(
            f"{{{text}}} has an unknown spelling. Choose from: {', '.join(filter(None, _CODECS))}."
        )
    return _Slot(match[2], int(match[1] or match[3] or 1), int(match[4] or 0), _CODECS[codec])
