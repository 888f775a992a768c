"""Large and crowded images: what --tile gains, and what memory and time the jobs take.

python -m benchmarks.large_images [memory | accuracy] [--steps N]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import weightport
from weightport.detector.new_heads import with_heads
from weightport.model.tiles import tile_starts
from weightport.reading.opening import open_checkpoint
from weightport.writing.saving import save_checkpoint

BODY = "hf://timm/resnet18.a1_in1k"
SIDE, OBJECT, TILE = 3000, 12, 256


def scene(side, count, rng):
    """Discs, which are the objects, among as many squares of their size and colours, on uneven ground."""
    coarse = rng.integers(50, 130, (side // 40, side // 40, 3), np.uint8)
    picture = Image.fromarray(coarse).resize((side, side), Image.Resampling.BILINEAR)
    pen, pitch = ImageDraw.Draw(picture), OBJECT + 2
    across = side // pitch
    cells = rng.choice(across**2, min(2 * count, across**2), replace=False)
    corners = np.stack(np.divmod(cells, across), 1) * pitch + rng.integers(0, 2, (len(cells), 2))
    for number, (x, y) in enumerate(corners.tolist()):
        draw = pen.ellipse if number < count else pen.rectangle
        draw([x, y, x + OBJECT - 1, y + OBJECT - 1], tuple(rng.integers(150, 256, 3).tolist()))
    return picture, corners[:count]


def write_scenes(folder, splits, side, count):
    rng, angles = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 12, endpoint=False)
    outline = (np.stack([np.cos(angles), np.sin(angles)], 1) + 1) * OBJECT / 2
    for split, images in splits.items():
        (folder / split).mkdir(parents=True)
        document = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "disc"}]}
        for number in range(images):
            picture, corners = scene(side, count, rng)
            picture.save(folder / split / f"{number}.jpg", quality=95)
            document["images"].append({"id": number, "file_name": f"{split}/{number}.jpg"})
            document["annotations"] += [
                {"image_id": number, "category_id": 1, "bbox": [*corner, OBJECT, OBJECT]}
                | {"segmentation": [(outline + corner).ravel().tolist()]}
                for corner in corners.tolist()
            ]
        (folder / f"{split}.json").write_text(json.dumps(document))
    return folder


def measured(*arguments):
    """The peak GiB and the CPU seconds of a command."""
    command = [sys.executable, "-m", "weightport", *map(str, arguments), "--device", "cpu", "--json"]
    with tempfile.TemporaryFile() as log:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
        log.seek(0)
        assert status == 0, log.read()[-3000:]
    return usage.ru_maxrss / 2**20, usage.ru_utime + usage.ru_stime


def memory(scratch):
    def report(job, bound, figures):
        print(f"{job}: {figures[0]:.2f} GiB (bound {bound}), {figures[1]:.0f} CPU-seconds", flush=True)

    for count in (300, 3000):
        data = write_scenes(scratch / f"crowd{count}", {"train": 2, "val": 1}, 800, count)
        flags = ["--data", data, "--steps", 2, "--image-size", 800, "--no-verify", "-o", data / "run"]
        report(f"finetune with masks, {count} objects an image", 3, measured("finetune", BODY, *flags))

    fresh = with_heads(open_checkpoint(BODY).checkpoint, classes=1, heads=("box", "mask")).checkpoint
    save_checkpoint(fresh, "safetensors", weights := scratch / "fresh.safetensors")
    scene(4000, 500, np.random.default_rng(0))[0].crop((0, 0, 4000, 3000)).save(scratch / "photo.jpg")
    flags = ["--min-score", 0, "-o", scratch / "photo"]
    report(
        "predict, 100 masks on 12 megapixels", 2, measured("predict", weights, scratch / "photo.jpg", *flags)
    )

    scene(12_000, 5000, np.random.default_rng(0))[0].save(square := scratch / "square.jpg")
    report(
        "predict, a 12,000-pixel square resized", 2, measured("predict", weights, square, "-o", scratch / "a")
    )
    # Fewer regions than usual, which shortens the run and leaves the largest tensors as they are.
    flags = [
        "--tile",
        800,
        "--overlap",
        0.1,
        "--set",
        "proposals_after_nms=100",
        "--set",
        "max_detections=10",
    ]
    report(
        "predict, the same in tiles of 800",
        2,
        measured("predict", weights, square, *flags, "-o", scratch / "b"),
    )


def accuracy(scratch, steps):
    data = write_scenes(scratch / "discs", {"train": 8, "test": 2}, SIDE, 600)
    small = write_scenes(
        scratch / "small", {"val": 1}, 512, 20
    )  # finetune wants some, and it chooses nothing
    common = {
        "val": small,
        "task": "box",
        "steps": steps,
        "val_every": steps,
        "verify": False,
        "device": "cpu",
    }
    for name, flags in (("tiled", {"tile": TILE}), ("resized", {"image_size": 800})):
        run = weightport.finetune(BODY, data, output=scratch / name, **common, **flags)
        scores = weightport.evaluate(run.best, data, output=scratch / f"{name}-scores", device="cpu")
        print(
            f"{name}: AP50 {scores.metrics['box']['AP50']:.1f}, AP {scores.metrics['box']['AP']:.1f}",
            flush=True,
        )
        if name == "tiled":
            on_seams(data / "test.json", scores.folder / "coco_results.json")


def on_seams(truth, results):
    """How often each object that the edge of some tile cuts is found, with a score of 0.5."""
    objects, found = json.loads(truth.read_text())["annotations"], json.loads(results.read_text())
    starts = np.array(tile_starts(SIDE, TILE, 0.2))
    edges = np.concatenate([starts, starts + TILE])
    sure = np.array([[one["image_id"], *one["bbox"]] for one in found if one["score"] >= 0.5]).reshape(-1, 5)
    times = []
    for one in objects:
        corner = np.array(one["bbox"][:2])
        if ((corner[:, None] < edges) & (edges < corner[:, None] + OBJECT)).any():
            offsets = sure[:, 1:3] + sure[:, 3:] / 2 - corner
            times.append(
                ((sure[:, 0] == one["image_id"]) & ((offsets > 0) & (offsets < OBJECT)).all(1)).sum()
            )
    missed, once, more = np.bincount(np.minimum(times, 2), minlength=3)
    print(
        f"  of {len(times)} objects on seams: {once} found once, {more} more often, {missed} missed",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["memory", "accuracy"], default="memory")
    parser.add_argument("--steps", type=int, default=150)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        memory(Path(folder)) if options.part == "memory" else accuracy(Path(folder), options.steps)
