"""Phrases that messages share."""

import math
import re
from collections.abc import Iterable

CONVERT_AGAIN = "Convert again from the source checkpoint, with `weightport convert`."
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """On one line, with line breaks and other control characters as escapes."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], str(text))


def counted(count: int, noun: str, verb: str = "") -> str:
    """`counted(2, "box", "is/are")` is "2 boxes are"."""
    plural = noun + ("es" if noun.endswith(("x", "ss", "sh", "ch")) else "s")
    one, _, many = verb.partition("/")
    return f"{count:,} {noun if count == 1 else plural} {one if count == 1 else many}".rstrip()


def did_you_mean(word: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    choices = list(known)
    close = get_close_matches(word, choices, n=1)
    return printable(f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}.")


def number(value: float | None, style: str = ".3g") -> str:
    if value is None:
        return "-"
    return format(value, style) if math.isfinite(value) else "not finite"
