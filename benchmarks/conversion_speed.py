"""convert, inspect and --help as whole processes, against a rename script and against importing torch.

The commands take turns. Each ratio is taken within one round, and shown as median (least to greatest).
Every run starts with nothing of the run before still on its way to the disk. It writes a new file, except in
the row for --force, where both sides replace the file of the round before.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WEIGHTPORT = str(Path(sys.executable).with_name("weightport"))
SCRIPT = str(Path(__file__).parent / "peers" / "rename_script.py")
VIT_SCRIPT = str(Path(__file__).parent / "peers" / "rename_vit_script.py")
# Made in another process, because a child's peak memory starts from its parent's.
MAKE_INPUTS = """
import os, huggingface_hub, torch, torchvision
files = ["*.json", "*.safetensors"]
vit = huggingface_hub.snapshot_download("google/vit-base-patch16-224", allow_patterns=files)
os.symlink(vit, "{folder}/vit")
from tests.support.resnets import pretrained_state
torch.save(pretrained_state(50), "{folder}/r50.pth")
for name, width in (("small", 118), ("large", 444)):
    torch.save(torchvision.models.resnet50(width_per_group=width).state_dict(), f"{folder}/{{name}}.pth")
"""
LARGEST_TENSOR_MIB = (444 * 8) ** 2 * 9 * 4 / 2**20


def measure(command: list[str], outputs: Path) -> tuple[float, float]:
    """Seconds and peak MiB."""
    for earlier in outputs.iterdir():
        earlier.unlink()
    os.sync()
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def spread(values: list[float], unit: str = "x") -> str:
    return f"{statistics.median(values):.2f}{unit} ({min(values):.2f} to {max(values):.2f})"


def in_turns(
    commands: dict[str, list[str]], rounds: int, outputs: Path
) -> dict[str, list[tuple[float, float]]]:
    turns = [
        {name: measure(command, outputs) for name, command in commands.items()} for _ in range(rounds + 1)
    ]
    return {name: [turn[name] for turn in turns[1:]] for name in commands}  # the first fills the disk cache


def row(work: str, ours: list[tuple[float, float]], theirs: list[tuple[float, float]]) -> str:
    medians = [[statistics.median(column) for column in zip(*side, strict=True)] for side in (ours, theirs)]
    sides = " | ".join(f"{seconds:.2f} s, {memory:.0f} MiB" for seconds, memory in medians)
    speed = spread([other[0] / own[0] for own, other in zip(ours, theirs, strict=True)])
    memory = spread([own[1] / other[1] for own, other in zip(ours, theirs, strict=True)], "")
    return f"| {work} | {sides} | {speed} | {memory} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    rounds = parser.parse_args().rounds
    # An installed package has its bytecode, as torch does; a checkout may not.
    subprocess.run(
        [sys.executable, "-m", "compileall", "-q", "weightport", "detector", "mappings"], check=True
    )
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", MAKE_INPUTS.format(folder=folder)], check=True)
        (outputs := Path(folder, "outputs")).mkdir()

        def convert(name: str) -> list[str]:
            return [
                WEIGHTPORT,
                "convert",
                f"{folder}/{name}.pth",
                "--to",
                "detectron2-pkl",
                "-o",
                str(outputs),
            ]

        (kept := Path(folder, "kept")).mkdir()
        taken = in_turns(
            {
                "forced": [*convert("r50")[:-1], str(kept), "--force"],
                "forced script": [sys.executable, SCRIPT, f"{folder}/r50.pth", f"{kept}/theirs.pkl"],
                "convert": convert("r50"),
                "script": [sys.executable, SCRIPT, f"{folder}/r50.pth", f"{outputs}/theirs.pkl"],
                "vit": [
                    WEIGHTPORT,
                    "convert",
                    f"{folder}/vit",
                    "--to",
                    "timm-safetensors",
                    "-o",
                    str(outputs),
                ],
                "vit script": [
                    sys.executable,
                    VIT_SCRIPT,
                    f"{folder}/vit/model.safetensors",
                    f"{outputs}/theirs.safetensors",
                ],
                "inspect": [WEIGHTPORT, "inspect", f"{folder}/r50.pth"],
                "help": [WEIGHTPORT, "--help"],
                "torch": [sys.executable, "-c", "import torch"],
            },
            rounds,
            outputs,
        )
        print("| Work; its peer | weightport | Peer | Speed-up | Memory ratio |\n|---|---|---|---|---|")
        print(
            row("convert ResNet-50 to `detectron2-pkl`; a rename script", taken["convert"], taken["script"])
        )
        print(row("the same with `--force`", taken["forced"], taken["forced script"]))
        print(row("convert ViT-B to `timm-safetensors`; a rename script", taken["vit"], taken["vit script"]))
        print(row("inspect ResNet-50; `import torch`", taken["inspect"], taken["torch"]))
        print(row("`--help`; `import torch`", taken["help"], taken["torch"]), flush=True)

        sized = in_turns({name: convert(name) for name in ("small", "large")}, max(rounds // 2, 1), outputs)
        small, large = (Path(folder, f"{name}.pth").stat().st_size / 1e6 for name in sized)
        growth = [big[0] / little[0] for little, big in zip(*sized.values(), strict=True)]
        print(
            f"\nConverting {large:.0f} MB takes {spread(growth)} as long as {small:.0f} MB "
            f"({large / small:.1f}x the size). Its peak is {max(run[1] for run in sized['large']):.0f} MiB, "
            f"and its largest tensor {LARGEST_TENSOR_MIB:.0f} MiB."
        )


if __name__ == "__main__":
    main()
