"""What every job returns, and how it reports progress meanwhile."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from weightport.model.display import Section, as_html, field_sections
from weightport.model.findings import Finding, NotChecked

JSON_SCHEMA = 1


@dataclass(frozen=True, kw_only=True)
class Result:
    findings: tuple[Finding, ...] = ()
    not_checked: tuple[NotChecked, ...] = ()

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    def json_fields(self) -> dict[str, Any]:
        """The fields that this command adds to the JSON object."""
        return {}

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": JSON_SCHEMA,
            "ok": self.ok,
            "findings": [item for finding in self.findings for item in finding.json_objects()],
            "not_checked": [{"check": skip.check, "reason": skip.reason} for skip in self.not_checked],
            **self.json_fields(),
        }

    def _headline(self) -> str:
        return f"{type(self).__name__}: {'no errors' if self.ok else 'errors found'}"

    def _sections(self) -> list[Section]:
        return field_sections(self.json_fields())

    def _not_checked(self) -> Section:
        return Section("Not checked", [(skip.check, skip.reason) for skip in self.not_checked])

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        return as_html(self._headline(), [*self._sections(), self._not_checked()], self.findings)


@dataclass(frozen=True)
class Step:
    """`done` of `total` units of a task are finished. `detail` is live text, such as the losses."""

    task: str
    done: int
    total: int
    detail: str = ""


# A string is a line of news, and a finding is one that should not wait for the end of a long job.
Progress = Callable[[Step | Finding | str], None]


def silent(event: Step | Finding | str) -> None:
    """The progress callback that shows nothing."""
