"""The exceptions: a job cannot run, its checks failed, or a target cannot hold the network."""

from collections.abc import Sequence

from weightport.model.findings import Finding, rule


@rule("cannot-run")
class WeightportError(Exception):
    """The command could not run: a file is absent or unreadable, or the options do not fit it.

    The message names the file and the cause, and the remedy is the next step. The exit status is 2.
    """

    def __init__(self, message: str, remedy: str = "", where: str = "") -> None:
        super().__init__(message, remedy, where)
        self.message = message
        self.remedy = remedy
        self.where = where

    def __str__(self) -> str:
        return f"{self.message}\n{self.remedy}".rstrip()

    @property
    def findings(self) -> tuple[Finding, ...]:
        return (Finding.error("cannot-run", where=self.where, message=self.message, remedy=self.remedy),)


class ChecksFailed(WeightportError):
    """The job stopped because its checks found errors. The exit status is 1."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        first = next((f for f in findings if f.severity == "error"), findings[0])
        super().__init__(first.message, first.remedy, first.where)
        self.args = (tuple(findings),)  # what pickling passes back to __init__

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.args[0]


def error_about(subject: object, fault: str, remedy: str) -> WeightportError:
    """`error_about(path, "is a folder.", remedy)` starts its message with the path, and points to it."""
    return WeightportError(f"{subject} {fault}", remedy, str(subject))


def stop_on_errors(findings: Sequence[Finding]) -> None:
    if any(finding.severity == "error" for finding in findings):
        raise ChecksFailed(findings)


class Unrepresentable(Exception):
    """A target cannot hold or build a network. The argument is the reason, a clause that starts with "it"."""
