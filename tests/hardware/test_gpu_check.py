"""`make gpu-check` runs, and no case can stop the others."""

import json
import os
import subprocess
import sys
import time

from benchmarks.gpu_check.__main__ import PARTS
from benchmarks.gpu_check.supervisor import Lane, Report, run_side_by_side
from tests.support.places import ROOT

# Stands in for a worker. Each case does what its name says.
WORKER = """
import json, os, sys, time
*names, skip = sys.argv[1:]
print(json.dumps([("part", name) for name in names]), flush=True)
for name in names[int(skip):]:
    name == "crash" and os._exit(9)
    name == "hang" and time.sleep(600)
    status = "failed" if name == "spoil" else "passed"
    print(json.dumps({"status": status, "detail": str(os.getpid()), "spoilt": name == "spoil"}), flush=True)
"""


def results_in(folder):
    return [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]


def supervised(folder, program, *cases, seconds=60, seconds_per_case=60):
    report, lane = (
        Report(folder),
        Lane([sys.executable, "-c", program, *cases], ["part"], None, seconds_per_case),
    )
    run_side_by_side([lane], report, time.monotonic() + seconds)
    return report.finish(0), results_in(folder)


def test_on_a_cpu_every_part_runs_small_and_passes(tmp_path):
    command = ["make", "gpu-check", "DEVICE=cpu", f"CHECKING_PYTHON={sys.executable}", f"RESULTS={tmp_path}"]
    done = subprocess.run(
        [*command, f"WHEELS={tmp_path}"], cwd=ROOT, env=os.environ, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr + (tmp_path / "log.txt").read_text()
    assert {(result["part"], result["status"]) for result in results_in(tmp_path)} == {
        (p, "passed") for p in PARTS
    }


def test_the_rest_runs_in_a_new_process_after_a_crash_a_hang_or_a_spoilt_device(tmp_path):
    cases = ("one", "crash", "two", "hang", "spoil", "three")
    has_passed, results = supervised(tmp_path, WORKER, *cases, seconds_per_case=2)

    assert not has_passed
    assert [(result["case"], result["status"] == "passed") for result in results] == [
        (name, name in ("one", "two", "three")) for name in cases
    ]
    assert "status 9" in results[1]["detail"] and "out of time" in results[3]["detail"]
    assert results[4]["detail"] != results[5]["detail"]


def test_at_the_deadline_what_is_left_is_named_and_is_no_success(tmp_path):
    has_passed, results = supervised(tmp_path, WORKER, "hang", "two", seconds=1.5)

    assert (has_passed, [result["status"] for result in results]) == (False, ["failed", "not run"])


def test_a_worker_that_cannot_start_is_quoted(tmp_path):
    has_passed, results = supervised(tmp_path, "import a_missing_package")

    assert not has_passed and "a_missing_package" in results[0]["detail"]
