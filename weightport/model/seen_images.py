"""Which images a detector was trained on, as short hashes, so that moved files are still recognised."""

import base64
from collections.abc import Iterable

# Of each file's SHA-1. With a million images seen and 10,000 scored, one false match has a chance of 1e-4.
_BYTES = 6


def marks_of(digests: Iterable[bytes]) -> frozenset[bytes]:
    return frozenset(digest[:_BYTES] for digest in digests)


def is_seen(digest: bytes, marks: frozenset[bytes]) -> bool:
    return digest[:_BYTES] in marks


def marks_as_text(marks: frozenset[bytes]) -> str:
    return base64.b64encode(b"".join(sorted(marks))).decode()


def marks_in(text: str) -> frozenset[bytes]:
    """Raises ValueError."""
    joined = base64.b64decode(text, validate=True)
    return frozenset(joined[start : start + _BYTES] for start in range(0, len(joined), _BYTES))
