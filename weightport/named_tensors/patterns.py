"""A name with numbers in it, such as `layer{s-1}.{b}`, which can be both filled in and read back."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

# Numbers that follow from the architecture. They are written, and passed over on reading.
DERIVED = ("last_block",)
_NUMBER = re.compile(r"(?:(\d{1,3})\*)?([a-z_]+)(?:\*(\d{1,3}))?([+-]\d{1,3})?(?::(\w+))?")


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


class _Number(NamedTuple):
    variable: str
    factor: int
    offset: int
    codec: _Codec


@dataclass(frozen=True)
class Pattern:
    text: str
    parts: tuple[str | _Number, ...]

    @staticmethod
    @lru_cache(maxsize=1024)  # the tables have most of their canonical names in common
    def parse(text: str) -> "Pattern":
        """Raises ValueError with a sentence that names the mistake."""
        pieces = re.split(r"\{([^{}]*)\}", text)
        if any("{" in piece or "}" in piece for piece in pieces[::2]):
            raise ValueError(f"{text} has an unmatched brace.")
        return Pattern(text, tuple(_number(piece) if at % 2 else piece for at, piece in enumerate(pieces)))

    @cached_property
    def start(self) -> str:
        """The text before the first number."""
        return str(self.parts[0])

    @cached_property
    def _numbers(self) -> tuple[_Number, ...]:
        return tuple(part for part in self.parts if isinstance(part, _Number))

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile(
            "".join(re.escape(p) if isinstance(p, str) else f"({p.codec.regex})" for p in self.parts)
        )

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset(part.variable for part in self._numbers if part.variable not in DERIVED)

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
        if not self._numbers:
            return {} if name == self.text else None
        if not (match := self._regex.fullmatch(name)):
            return None
        numbers: dict[str, int] = {}
        for part, text in zip(self._numbers, match.groups(), strict=True):
            number, rest = divmod(part.codec.read(text) - part.offset, part.factor)
            if rest or number < 0 or numbers.setdefault(part.variable, number) != number:
                return None
        return numbers


def _number(text: str) -> _Number:
    match = _NUMBER.fullmatch(text.replace(" ", ""))
    if not match or int(match[1] or match[3] or 1) == 0:
        raise ValueError(f"{{{text}}} is not of the form {{v}}, {{v+1}}, {{2*v-1}} or {{v:a}}.")
    codec = match[5] or ""
    if codec not in _CODECS:
        raise ValueError(
            f"{{{text}}} has an unknown spelling. Choose from: {', '.join(filter(None, _CODECS))}."
        )
    return _Number(match[2], int(match[1] or match[3] or 1), int(match[4] or 0), _CODECS[codec])
