"""A convention as measured from the weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from weightport.model.checkpoint import Checkpoint
from weightport.model.findings import Severity

Confidence = Literal["confident", "probable", "cannot tell"]
# Takes values of `Conventions` by keyword, and returns the flag and the config lines that set them.
Advice = Callable[..., str]

REPAIRED = "`repair` made the norm statistics, so they fit whatever it assumed"

_ORIGINS = {
    "flag": "set by a flag",
    "config": "set by your config",
    "embedded": "recorded in the file",
    "beside": "set by the config beside the file",
    "assumed": "assumed from the layout",
}


@dataclass(frozen=True)
class Measurement:
    """
    Attributes:
        verdict: None when it cannot be told.
        evidence: one clause, which starts with a plain word and never with a key.
        scores: of each candidate, in `unit`.
    """

    verdict: str | None
    confidence: Confidence
    evidence: str
    scores: Mapping[str, float] = field(default_factory=dict)
    unit: str = ""

    @classmethod
    def unknown(cls, reason: str, scores: Mapping[str, float] | None = None, unit: str = "") -> "Measurement":
        return cls(None, "cannot tell", reason, scores or {}, unit)

    @property
    def severity(self) -> Severity:
        """Of a convention that this measurement contradicts."""
        return "error" if self.confidence == "confident" else "warning"

    @property
    def hedge(self) -> str:
        """Unused here, but results hand it to programs that were written against release 0.1.0."""
        return "" if self.confidence == "confident" else "probably "

    @property
    def sentence(self) -> str:
        return f"{self.evidence[:1].upper()}{self.evidence[1:]}."

    def to_json(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(Measurement)}

    def __str__(self) -> str:
        answer = f"{self.verdict} ({self.confidence})" if self.verdict else "cannot tell"
        return f"{answer}: {self.evidence}"


def origin_of(checkpoint: Checkpoint, *conventions: str) -> str:
    """Where the strongest of these conventions came from, in words."""
    sources = {checkpoint.conventions.source_of(name) for name in conventions}
    return next(words for source, words in _ORIGINS.items() if source in sources)
