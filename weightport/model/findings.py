"""What a check found, as values that render as text, JSON or HTML."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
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
    """

    rule: str
    severity: Severity
    where: str
    message: str
    remedy: str = ""
    evidence: tuple[str, ...] = ()
    items: tuple[str, ...] = ()
    consequences: tuple["Finding", ...] = ()

    @classmethod
    def error(cls, rule: str, **fields: Any) -> "Finding":
        return cls(rule, "error", **fields)

    @classmethod
    def warning(cls, rule: str, **fields: Any) -> "Finding":
        return cls(rule, "warning", **fields)

    @classmethod
    def note(cls, rule: str, **fields: Any) -> "Finding":
        return cls(rule, "note", **fields)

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


def addressed(findings: Iterable[Finding], arguments: str) -> tuple[Finding, ...]:
    """With the user's file and its flags, ready for a shell, for CKPT in remedies. Rules know neither."""

    def named(remedy: str) -> str:
        return re.sub(r"(weightport \w+ )CKPT(?= --)", lambda start: start[1] + arguments, remedy)

    return tuple(
        replace(
            finding, remedy=named(finding.remedy), consequences=addressed(finding.consequences, arguments)
        )
        for finding in findings
    )


@dataclass(frozen=True)
class NotChecked:
    """A check that could not be made. It is shown as such, never as passed."""

    check: str
    reason: str
