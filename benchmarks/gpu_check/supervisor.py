"""Run cases in other processes, since an error on a GPU can spoil its process for good, or hang it.

A worker is given the number of cases to skip. It prints the list of all its cases as one line of JSON, and
then a line with the result of each. This file imports no torch.
"""

import json
import os
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

_SECONDS_TO_END = 5


class Lane(NamedTuple):
    command: list[str]
    parts: list[str]
    environment: dict[str, str] | None = None
    seconds_per_case: float = 240


class Report:
    """results.jsonl and results.txt get each result at once. log.txt has the tracebacks."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.counts, self._lock = folder, Counter(), threading.Lock()
        for name in ("results.jsonl", "results.txt", "log.txt"):
            (folder / name).write_text("")

    def add(self, part, case, status, detail, seconds=0.0, **figures):
        result = {"part": part, "case": case, "status": status, "detail": detail, "seconds": seconds}
        with self._lock:
            self.counts[status] += 1
            self._append("results.jsonl", json.dumps(result | figures))
            self._say(f"{status:8} {part}: {case} ({seconds:.0f} s). {detail}")

    def finish(self, seconds):
        """Whether every case ran and passed."""
        counts = ", ".join(f"{count} {status}" for status, count in self.counts.most_common())
        self._say(f"{counts}, in {seconds:.0f} s. The results and the log are in {self.folder}.")
        return set(self.counts) == {"passed"}

    def _say(self, line):
        self._append("results.txt", line)
        print(line, flush=True)

    def _append(self, name, line):
        with (self.folder / name).open("a", encoding="utf-8") as file:
            file.write(line + "\n")


def run_side_by_side(lanes, report, deadline):
    """Returns by the deadline, also if a process that is stuck in the driver cannot be killed."""
    workers = []
    threads = [
        threading.Thread(target=_run, args=(lane, report, deadline, workers), daemon=True) for lane in lanes
    ]
    try:
        for thread in threads:
            thread.start()
        for lane, thread in zip(lanes, threads, strict=True):
            thread.join(max(deadline + _SECONDS_TO_END - time.monotonic(), 0))
            if thread.is_alive():
                report.add(", ".join(lane.parts), "the rest", "failed", "Its process could not be ended.")
    finally:
        for worker in list(workers):
            _kill(worker)


def _run(lane, report, deadline, workers):
    cases, done = None, 0
    while (cases is None or done < len(cases)) and time.monotonic() < deadline:
        with (report.folder / "log.txt").open("ab") as log:
            worker = subprocess.Popen(
                [*lane.command, str(done)],
                stdout=subprocess.PIPE,
                stderr=log,
                env=lane.environment,
                start_new_session=True,
            )
        workers.append(worker)
        has_started = is_spoilt = False
        while True:
            seconds = min(lane.seconds_per_case, deadline - time.monotonic())
            line, is_late = _next_line(worker, seconds)
            if not line.endswith(b"\n"):
                with suppress(subprocess.TimeoutExpired):  # it is ending, and its own status says why
                    worker.wait(_SECONDS_TO_END / 2)
                break
            if not has_started:
                cases, has_started = json.loads(line), True
            else:
                result = json.loads(line)
                is_spoilt = result.pop("spoilt", False)
                report.add(*cases[done], **result)
                done += 1
            if is_spoilt or done == len(cases):
                break
        _kill(worker)
        workers.remove(worker)
        worker.communicate()
        if is_spoilt or (has_started and done == len(cases)):
            continue
        cause = "It ran out of time." if is_late else f"Its process ended with status {worker.returncode}."
        if not has_started:
            report.add(", ".join(lane.parts), "starting", "failed", f"{cause} {_last_words(report)}")
            break
        report.add(*cases[done], "failed", cause, max(seconds, 0) * is_late)
        done += 1
    for part, case in [(part, "every case") for part in lane.parts] if cases is None else cases[done:]:
        report.add(part, case, "not run", "")


def _next_line(worker, seconds):
    """The line, and whether the worker was killed for taking too long over it."""
    is_late = threading.Event()
    timer = threading.Timer(max(seconds, 0), lambda: (is_late.set(), _kill(worker)))
    timer.daemon = True
    timer.start()
    line = worker.stdout.readline()
    timer.cancel()
    return line, is_late.is_set()


def _kill(worker):
    """With the compilers that it has started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(worker.pid, signal.SIGKILL) if hasattr(os, "killpg") else worker.kill()


def _last_words(report):
    return " ".join((report.folder / "log.txt").read_text("utf-8", "replace").strip().splitlines()[-2:])
