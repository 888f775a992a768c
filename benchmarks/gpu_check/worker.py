"""Run the cases of some parts: `worker DEVICE small|full PART... SKIP`. supervisor.py reads what it prints.

A part is a function of `Setup` that gives its cases by name. A case takes a folder, asserts, and returns a
line about what it measured, or a dictionary of figures with that line as "detail".
"""

import json
import os
import sys
import tempfile
import time
import traceback
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name

import torch

from weightport.detector.devices import choose_device
from weightport.model.errors import WeightportError

_PARTS = {
    "machine": "machine:cases",
    "recordings": "recordings:cases",
    "networks": "networks:cases",
    "verify": "commands:verify_cases",
    "resume": "commands:resume_cases",
    "compile": "commands:compile_cases",
    "speed": "speed:cases",
}


@dataclass(frozen=True)
class Setup:
    device: torch.device
    small: bool

    def as_a_gpu(self):
        """Within it, a CPU takes the GPU's branches."""
        from tests.support.pretend_gpu import pretend_gpu

        return pretend_gpu() if self.device.type == "cpu" else nullcontext()


def _cases_of(part, setup):
    try:
        return resolve_name(f"{__package__}.{_PARTS[part]}")(setup)
    except Exception as error:  # noqa: BLE001  (a package that one part lacks must not stop the others)
        return {"importing": partial(_raise, error)}


def _raise(error, folder):
    raise error


def _result_of(case, device):
    began = time.monotonic()
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            figures = case(Path(folder))
        _wait_for(device)
        result = {"status": "passed", **(figures if isinstance(figures, dict) else {"detail": figures})}
    except Exception as error:  # noqa: BLE001
        traceback.print_exc()
        detail = " ".join(f"{type(error).__name__}: {error}".split())[:400]
        result = {"status": "failed", "detail": detail, "spoilt": not _still_works(device)}
    return result | {"seconds": round(time.monotonic() - began, 1)}


def _wait_for(device):
    """So that a kernel's error is raised in the case that launched it."""
    assert torch.ones(1, device=device).item() == 1


def _still_works(device):
    try:
        _wait_for(device)
    except RuntimeError:
        return False
    return True


def main(device, size, *rest):
    *parts, skip = rest
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what libraries print goes to the log
    try:
        setup = Setup(choose_device(device), size == "small")
    except WeightportError as error:
        sys.exit(f"{error.message}\nWithout a GPU, run `make gpu-check DEVICE=cpu`.")
    cases = [(part, name, case) for part in parts for name, case in _cases_of(part, setup).items()]
    print(json.dumps([(part, name) for part, name, _ in cases]), file=answers)
    for part, name, case in cases[int(skip) :]:
        print(f"--- {part}: {name}", file=sys.stderr, flush=True)
        print(json.dumps(_result_of(case, setup.device)), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
