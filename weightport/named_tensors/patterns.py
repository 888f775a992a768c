"""A name with numbers in it, such as `layer{s-1}.{b}`, which can be both filled in and read back."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Generic, NamedTuple, TypeVar

# Numbers that follow from the architecture. They are written, and passed over on reading.
DERIVED = ("last_block",)
_NUMBER = re.compile(r"(?:(\d{1,3})\*)?([a-z_]+)(?:\*(\d{1,3}))?([+-]\d{1,3})?(?::(\w+))?")
_DIGITS = "([0-9#]+)"  # a # marks a variable's place
T = TypeVar("T")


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
    "": _Codec(r"0|[1-9][0-9]{0,5}", lambda number, _: str(number), int),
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

    def spell(self, numbers: Mapping[str, int]) -> str:
        """As `fill`, but empty where the name would not read back, such as `layer-1` or a 27th letter."""
        try:
            name = self.fill(numbers)
        except ValueError:
            return ""
        return name if self.read(name) == numbers else ""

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


class PatternIndex(Generic[T]):
    """Finds the patterns that give a name without trying them all."""

    def __init__(self, owners: Iterable[tuple[Pattern, T]]) -> None:
        # Filed by the text between the runs of digits, then by which runs are fixed, then by those runs.
        self._filed: dict[tuple[str, ...], dict[tuple[int, ...], dict[object, list[tuple[Pattern, T]]]]] = {}
        self._lettered: list[tuple[Pattern, T]] = []
        for pattern, owner in owners:
            if any(part.codec.read is not int for part in pattern._numbers):
                self._lettered.append((pattern, owner))
                continue
            pieces = re.split(_DIGITS, "#".join(map(str, pattern.parts[::2])))
            fixed = tuple(at for at in range(1, len(pieces), 2) if "#" not in pieces[at])
            alike = self._filed.setdefault(tuple(pieces[::2]), {}).setdefault(fixed, {})
            alike.setdefault(tuple(pieces[at] for at in fixed), []).append((pattern, owner))

    def read(self, name: str) -> list[tuple[T, dict[str, int]]]:
        pieces, tried = re.split(_DIGITS, name), list(self._lettered)
        for fixed, alike in self._filed.get(tuple(pieces[::2]), {}).items():
            tried += alike.get(tuple(pieces[at] for at in fixed), ())
        return [(owner, numbers) for pattern, owner in tried if (numbers := pattern.read(name)) is not None]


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
