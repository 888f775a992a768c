"""What a check found, as values that render as text, JSON or HTML."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")

_Documented = TypeVar("_Documented")


def rule(name: str) -> Callable[[_Documented], _Documented]:
    """Mark the one function whose docstring documents a rule, for `explain` and the rules page.

    The mark is read from the source text, so `name` must be a literal.
    """
    return lambda function: function


@dataclass(frozen=True)
class Finding:
    """One cause.

    Attributes:
        where: the place, in the user's own names.
        remedy: the next step: a command, a flag or a config line.
        evidence: what was measured, a line each.
        items: every instance of the cause. The terminal shows three.
        consequences: findings that follow from this one and go away with it.
        if_confirmed: for a fault that is only probable, the message to give once other evidence agrees.
    """

    rule: str
    severity: Severity
    where: str
    message: str
    remedy: str = ""
    evidence: tuple[str, ...] = ()
    items: tuple[str, ...] = ()
    consequences: tuple["Finding", ...] = ()
    if_confirmed: str = field(default="", repr=False, compare=False)

    @classmethod
    def error(cls, rule: str, **fields: Any) -> "Finding":
        return cls(rule, "error", **fields)

    @classmethod
    def warning(cls, rule: str, **fields: Any) -> "Finding":
        return cls(rule, "warning", **fields)

    @classmethod
    def note(cls, rule: str, **fields: Any) -> "Finding":
        return cls(rule, "note", **fields)

    @classmethod
    def hedged(cls, rule: str, severity: Severity, before: str, after: str, **fields: Any) -> "Finding":
        """An error, or a warning with "probably" between the two halves of its message."""
        if severity == "error":
            return cls.error(rule, message=f"{before} {after}", **fields)
        return cls.warning(
            rule, message=f"{before} probably {after}", if_confirmed=f"{before} {after}", **fields
        )

    def confirmed(self) -> "Finding":
        """A probable fault, now that other evidence agrees."""
        return replace(self, severity="error", message=self.if_confirmed or self.message, if_confirmed="")

    def json_objects(self, cause: str | None = None) -> Iterator[dict[str, Any]]:
        """This finding, then its consequences: flat, so that a script sees every rule that fired."""
        yield {
            "rule": self.rule,
            "severity": self.severity,
            "where": self.where,
            "message": self.message,
            "remedy": self.remedy,
            "evidence": list(self.evidence),
            "items": list(self.items),
            "caused_by": cause,
        }
        for consequence in self.consequences:
            yield from consequence.json_objects(self.rule)


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


@dataclass(frozen=True)
class NotChecked:
    """A check that could not be made. It is shown as such, never as passed."""

    check: str
    reason: str
