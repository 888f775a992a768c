"""Check the weights before `evaluate` or `predict` runs them."""

from weightport.model.errors import stop_on_errors
from weightport.model.findings import Finding
from weightport.reading.config_check import check_config
from weightport.reading.opening import Opened
from weightport.rules.weights import as_warnings, check_weights


def weight_findings(opened: Opened) -> list[Finding]:
    """Only missing, misshapen and non-finite tensors stop the job."""
    stop_on_errors(opened.findings)
    measured = check_weights(opened.checkpoint, opened.advice).findings
    findings = [*opened.findings, *as_warnings([*check_config(opened), *measured])]
    stop_on_errors(findings)
    return findings
