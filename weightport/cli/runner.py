"""Runs a job and turns its result, or its failure, into output and an exit status."""

import json
import math
import os
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from typing import Any, NoReturn, TypeVar

import click

from weightport.cli.progress import ProgressDisplay
from weightport.cli.terminal import Terminal, to_stderr, to_stdout, width_of
from weightport.model.errors import ChecksFailed, WeightportError
from weightport.model.memory import is_out_of_memory
from weightport.model.results import Progress, Result

_Result = TypeVar("_Result", bound=Result)
_LESS_MEMORY = {"--batch-size": "a smaller", "--image-size": "a smaller", "--images": "fewer"}


def run(
    job: Callable[[Progress], _Result],
    show: Callable[[Terminal, _Result], None],
    as_json: bool,
    strict: bool,
    brief: bool = False,
) -> NoReturn:
    """`brief` shortens the findings that come during the job, for one that keeps them whole in a file."""
    try:
        # Libraries print too, and standard output is kept for the result.
        with ProgressDisplay(brief) as progress, redirect_stdout(sys.stderr):
            result = job(progress)
    except KeyboardInterrupt:
        _fail(WeightportError("Interrupted."), 130, as_json)
    except WeightportError as error:
        _fail(error, 1 if isinstance(error, ChecksFailed) else 2, as_json)
    except Exception as error:
        if os.environ.get("WEIGHTPORT_TRACEBACK"):
            raise
        _fail(_unforeseen(error), 2, as_json)

    ok = result.ok and not (strict and any(finding.severity == "warning" for finding in result.findings))
    if as_json:
        _print_json(result.to_json() | {"ok": ok})
    else:
        terminal = Terminal(to_stdout, progress.findings_shown, width_of(sys.stdout))
        show(terminal, result)
        if result.ok and not ok:
            terminal.line("Failed: --strict counts warnings as errors.", "red")
    sys.exit(0 if ok else 1)


def without_blas_threads() -> None:
    """Call before NumPy is imported. Its threads spin while they wait, which slows a quick command."""
    if "numpy" not in sys.modules:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def with_huge_pages() -> None:
    """Call before torch is imported. A step on a CPU spends a tenth of its time getting small pages."""
    if "torch" not in sys.modules and os.path.exists("/sys/kernel/mm/transparent_hugepage"):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def report_usage_error(error: click.ClickException, *, as_json: bool) -> None:
    if as_json:
        failure = WeightportError(error.format_message(), "See the command's --help.")
        _print_json(Result(findings=failure.findings).to_json())
    else:
        error.show()


def report_lost_output(error: OSError) -> None:
    """Standard output or standard error cannot be written, as when it goes to a full disk."""
    failure = WeightportError(
        f"Could not print the result: {error.strerror}. Any files that the command wrote are whole.",
        "Free some space, or send the output elsewhere.",
    )
    with suppress(OSError):
        Terminal(to_stderr).findings(failure.findings)
    for stream in (sys.stdout, sys.stderr):  # or Python fails again as it flushes them at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _unforeseen(error: Exception) -> WeightportError:
    if isinstance(error, OSError) and error.filename:
        return WeightportError(
            f"{error.filename}: {error.strerror}.", "Check the path and its permissions.", str(error.filename)
        )
    if is_out_of_memory(error):
        return WeightportError("Out of memory. No file was left half written.", _ways_to_need_less(error))
    if isinstance(error, NotImplementedError) and "MPS" in str(error):
        operator = "".join(re.findall(r" '[\w:.]+'", str(error))[:1])
        return WeightportError(
            f"Apple's GPU lacks the operator{operator} that this network needs.",
            "Use --device cpu, or set PYTORCH_ENABLE_MPS_FALLBACK=1.",
        )
    return WeightportError(
        f"weightport failed unexpectedly: {type(error).__name__}: {error}",
        "This is a bug. Run again with WEIGHTPORT_TRACEBACK=1 and report the output.",
    )


def _ways_to_need_less(error: Exception) -> str:
    """Those that this command has flags for. Training and detecting try theirs, and never come here."""
    context = click.get_current_context(silent=True)
    flags = {flag for parameter in (context.command.params if context else ()) for flag in parameter.opts}
    ways = [f"{less} {flag}" for flag, less in _LESS_MEMORY.items() if flag in flags]
    ways += ["--device cpu"] * ("--device" in flags and bool(re.search("CU(DA|BLAS|DNN)|MPS", str(error))))
    return (
        f"Use {' or '.join(ways)}, or close other programs."
        if ways
        else "Close other programs, and try again."
    )


def _fail(error: WeightportError, status: int, as_json: bool) -> NoReturn:
    if as_json:
        _print_json(Result(findings=error.findings).to_json() | {"ok": False})
    else:
        Terminal(to_stderr, width=width_of(sys.stderr)).findings(error.findings)
    sys.exit(status)


def _print_json(value: dict[str, Any]) -> None:
    click.echo(json.dumps(_strict(value), indent=2, allow_nan=False))


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {str(key): _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return _strict(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
