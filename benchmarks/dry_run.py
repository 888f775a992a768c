"""The time and memory that `finetune --dry-run` foretells, against those of the run. Use an idle machine.

    python -m benchmarks.dry_run hf://timm/resnet18.a1_in1k --data DATA/bccd --steps 120 --image-size 240

The arguments are finetune's.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

COMMAND = [sys.executable, "-m", "weightport", "finetune", "--device", "cpu", "--json"]


def main(arguments):
    estimate = json.loads(subprocess.check_output([*COMMAND, *arguments, "--dry-run"]))["estimate"]
    with tempfile.TemporaryDirectory() as scratch:
        began = time.monotonic()
        run = subprocess.Popen([*COMMAND, "-o", f"{scratch}/run", *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(run.pid, 0)
        seconds = time.monotonic() - began
    assert status == 0
    for unit, foretold, measured in (
        ("s", estimate["seconds"], seconds),
        ("MiB", estimate["peak_bytes"] / 2**20, usage.ru_maxrss / 2**10),
    ):
        print(
            f"{foretold:.0f} {unit} foretold, {measured:.0f} {unit} measured: {foretold / measured - 1:+.0%}"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
