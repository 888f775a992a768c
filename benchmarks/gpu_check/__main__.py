"""Check the recordings, every body and head, verify, resuming and --compile on a device, and then time it.

Results are written as they come. A case that fails, crashes or hangs does not stop the others.
"""

import argparse
import os
import sys
import time
from pathlib import Path

from benchmarks.gpu_check.supervisor import Lane, Report, run_side_by_side

# Each group has a process of its own on a GPU. Timing comes last, and alone.
CHECKS = (("machine", "recordings"), ("networks",), ("verify", "resume"), ("compile",))
TIMING = ("speed",)
PARTS = (*(part for group in CHECKS for part in group), *TIMING)
_SHARE_FOR_CHECKS = 0.6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu runs a few small cases, as a pretend GPU")
    parser.add_argument("--output", type=Path, default=Path("build/gpu-check"))
    parser.add_argument("--seconds", type=float, default=510, help="after which it ends, whatever is left")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--every-case", action="store_true", help="also on a CPU")
    arguments = parser.parse_args()
    began, on_cpu = time.monotonic(), arguments.device == "cpu"
    report = Report(arguments.output)

    def run(groups, share):
        chosen = [kept for group in groups if (kept := [part for part in group if part in arguments.parts])]
        threads = {"OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // max(len(chosen), 1), 1))}
        size = "small" if on_cpu and not arguments.every_case else "full"
        worker = [sys.executable, "-m", "benchmarks.gpu_check.worker", arguments.device, size]
        environment = threads | dict(os.environ) | {"HF_HUB_OFFLINE": "1"}
        lanes = [Lane([*worker, *parts], parts, environment) for parts in chosen]
        run_side_by_side(lanes, report, began + share * arguments.seconds)

    if on_cpu:
        run([PARTS], 1)
    else:
        run(CHECKS, _SHARE_FOR_CHECKS if TIMING[0] in arguments.parts else 1)
        run([TIMING], 1)
    sys.exit(0 if report.finish(time.monotonic() - began) else 1)


if __name__ == "__main__":
    main()
