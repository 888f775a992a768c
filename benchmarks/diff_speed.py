"""`diff` as a whole process, against a script that reads and hashes both files; and how it scales.

Times are CPU seconds, user and system, with the files in the disk cache. Each ratio is taken within one
round, and shown as median (least to greatest).
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from benchmarks.conversion_speed import spread

HASH = "import hashlib, sys; [hashlib.file_digest(open(path, 'rb'), 'sha256') for path in sys.argv[1:]]"
COUNTS = (2_000, 20_000)


def vit_b(rng: np.random.Generator) -> dict[str, np.ndarray]:
    block = {"norm1": (768,), "qkv": (2304, 768), "proj": (768, 768), "norm2": (768,)}
    block |= {"fc1": (3072, 768), "fc2": (768, 3072)}
    shapes = {f"blocks.{n}.{name}": shape for n in range(12) for name, shape in block.items()}
    shapes |= {"patch": (768, 3, 16, 16), "positions": (1, 1536, 768), "head": (1000, 768)}
    leaves = ((name, {"weight": shape, "bias": shape[:1]}) for name, shape in shapes.items())
    return {f"{name}.{leaf}": rng.standard_normal(s, "f4") for name, own in leaves for leaf, s in own.items()}


def write_files(folder: str) -> None:
    """Each variant has other names, in another order, unless it is `unrelated`."""
    rng = np.random.default_rng(0)

    def save(name: str, arrays: dict[str, np.ndarray], rename: bool = True) -> None:
        names = [f"t{n}" for n in rng.permutation(len(arrays))] if rename else arrays
        contiguous = map(np.ascontiguousarray, arrays.values())
        save_file(dict(zip(names, contiguous, strict=True)), f"{folder}/{name}.safetensors")

    def noise(x: np.ndarray) -> np.ndarray:
        return rng.standard_normal(x.shape, "f4")

    changes = {
        "renamed": lambda x: x,
        "fine-tuned": lambda x: x + 0.05 * noise(x),
        "transposed": lambda x: x.T,
        "scaled": lambda x: (x.T * (2 + np.sin(np.arange(len(x), dtype="f4")))).T if x.ndim > 1 else x,
        "float16": lambda x: x.astype("f2"),
        "unrelated": noise,
    }
    sets = {"large": vit_b(rng)}
    sets |= {
        str(n): {f"layer.{at}.w": x for at, x in enumerate(rng.standard_normal((n, 16, 16), "f4"))}
        for n in COUNTS
    }
    for label, arrays in sets.items():
        save(label, arrays, rename=False)
        for name, change in changes.items():
            save(f"{label}-{name}", {key: change(x) for key, x in arrays.items()}, rename=name != "unrelated")
        if label == "large":
            thirds = {key: np.split(x, 3 if "qkv" in key else 1) for key, x in arrays.items()}
            save(
                "large-qkv split", {f"{key}{n}": x for key, own in thirds.items() for n, x in enumerate(own)}
            )
        else:
            save(f"{label}-unrelated, other names", {key: noise(x) for key, x in arrays.items()})


def measure(*command: str | Path) -> tuple[float, float]:
    """CPU seconds and peak MiB."""
    process = subprocess.Popen(
        [sys.executable, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def row(name: str, runs: list[tuple[tuple[float, float], tuple[float, float]]]) -> str:
    ours, theirs = (statistics.median(run[side][0] for run in runs) for side in (0, 1))
    ratio, peak = spread([own[0] / other[0] for own, other in runs]), max(own[1] for own, _ in runs)
    return f"| {name} | {ours:.2f} s | {theirs:.2f} s | {ratio} | {peak:.0f} MiB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = range(parser.parse_args().rounds)
    subprocess.run([sys.executable, "-m", "compileall", "-q", "weightport", "mappings"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        # In another process, because a child's peak memory starts from its parent's.
        program = f"from benchmarks.diff_speed import write_files; write_files({folder!r})"
        subprocess.run([sys.executable, "-c", program], check=True)

        def files(label: object, name: str) -> tuple[Path, Path]:
            return Path(folder, f"{label}.safetensors"), Path(folder, f"{label}-{name}.safetensors")

        def names(label: object) -> list[str]:
            return sorted(path.stem.partition("-")[2] for path in Path(folder).glob(f"{label}-*"))

        def diff(label: object, name: str) -> tuple[float, float]:
            return measure("-m", "weightport", "diff", *files(label, name))

        size = files("large", "")[0].stat().st_size / 1e6
        print(f"| {size:.0f} MB against | diff | Read and hash | Ratio | Peak |\n|---|---|---|---|---|")
        for name in names("large"):
            measure("-c", HASH, *files("large", name))  # fills the disk cache
            print(
                row(
                    name, [(diff("large", name), measure("-c", HASH, *files("large", name))) for _ in rounds]
                ),
                flush=True,
            )
        print(f"\n| Of one shape | {COUNTS[1]:,} | {COUNTS[0]:,} | Ratio | Peak |\n|---|---|---|---|---|")
        for name in names(COUNTS[0]):
            print(
                row(name, [(diff(COUNTS[1], name), diff(COUNTS[0], name)) for _ in rounds[::2]]), flush=True
            )


if __name__ == "__main__":
    main()
