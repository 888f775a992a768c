"""Real frameworks, each in its own environment, installed on first use and run as a subprocess."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support.places import ROOT

HOME = Path(os.environ.get("WEIGHTPORT_PEERS", ROOT / ".peers"))
# name: (conda-forge packages, pip packages)
RECIPES = {
    "detectron2": (["detectron2=0.6=cpu_py312*"], []),
    "mmdet": (
        ["mmdet=3.3.0", "mmcv=2.1.0=cpu_py310*", "torchvision=*=cpu*", "numpy<2", "pip"],
        ["mmpretrain==1.2.0"],
    ),
    "python2": (["python=2.7", "numpy=1.16"], []),
    "mxnet": (["python=3.10", "pip"], ["mxnet==1.9.1", "numpy==1.23.5"]),
    "keras": (["python=3.11", "pip"], ["tensorflow-cpu"]),
}


def python_of(peer):
    prefix = HOME / peer
    python, finished = prefix / "bin" / "python", prefix / ".installed"
    if not finished.exists():
        if not shutil.which("micromamba"):
            raise RuntimeError("The real frameworks are installed with micromamba; put it on PATH.")
        conda_packages, pip_packages = RECIPES[peer]
        subprocess.run(
            ["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", *conda_packages],
            check=True,
        )
        if pip_packages:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *pip_packages], check=True)
        finished.touch()
    return python


def run_in(peer, script, *arguments, timeout=1200):
    """Run a script with the peer's Python and return its standard output."""
    command = [python_of(peer), script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout
