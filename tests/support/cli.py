"""The command line, run inside the test's process."""

import json

from click.testing import CliRunner

from weightport.cli.main import cli


def run(*arguments):
    """Returns click's result: `exit_code`, `stdout`, `stderr`, and `output` for both."""
    runner = CliRunner(env={"WEIGHTPORT_TRACEBACK": "1"})
    return runner.invoke(cli, [str(argument) for argument in arguments], catch_exceptions=False)


def run_json(*arguments):
    """Returns the exit status and the JSON object."""
    result = run(*arguments, "--json")
    return result.exit_code, json.loads(result.stdout)


def rules_of(report, *severities):
    wanted = severities or ("error", "warning")
    return {finding["rule"] for finding in report["findings"] if finding["severity"] in wanted}
