"""The annotation checks against pycocotools merely loading the file, on generated sets the size of COCO.

Each measurement is a fresh process. Time is that of the job alone, without imports; memory is the process's
peak, as Linux reports it.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from weightport.datasets.masks import encode_mask

IMAGES, OBJECTS, CLASSES = 118_000, 860_000, 80
WIDTH, HEIGHT = 640, 480
SHAPES = 20_000
PHOTOS = 2000
MOST_TIME, MOST_MEMORY, MOST_GROWTH = 2.0, 1.5, 13.0

JOBS = {
    "pycocotools": ("from pycocotools.coco import COCO", "kept = COCO(path)"),
    "weightport": (
        "from weightport.datasets.annotations import read_annotations\n"
        "from weightport.datasets.checking import check",
        "kept = check(read_annotations(path), open_images=False)\n"
        "assert all(finding.severity == 'note' for finding in kept.findings), kept.findings[0].message",
    ),
    "images": ("from weightport.datasets.loading import check_dataset", "kept = check_dataset(path)"),
}
TIMED = """
import json, os, sys, time
path = sys.argv[1]
{}
wall, cpu = time.perf_counter(), time.process_time()
{}
wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
# Not getrusage, whose peak starts from that of the parent process.
peak = int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) / 1024
print(json.dumps([wall, cpu, peak]), flush=True)
os._exit(0)
"""


def shapes(rng: np.random.Generator, with_masks: bool) -> list[str]:
    """Annotations' geometry as JSON fragments: polygons of 24 points on average, and 1% crowds."""
    fragments = []
    for n in range(SHAPES):
        radii = np.exp(rng.uniform(np.log(5), np.log(200))) * rng.uniform(0.7, 1.1, 2)
        centre = rng.uniform(radii, (WIDTH, HEIGHT) - radii)
        angles = np.linspace(0, 2 * np.pi, rng.integers(6, 43), endpoint=False)
        points = (centre + radii * np.stack([np.cos(angles), np.sin(angles)], axis=1)).round(2)
        low, high = points.min(axis=0), points.max(axis=0)
        entry = {"bbox": np.r_[low, high - low].round(2).tolist(), "iscrowd": int(n % 100 == 0)}
        entry["area"] = float((high - low).prod() * (0.75 if with_masks else 1))
        if with_masks and entry["iscrowd"]:
            ys, xs = np.ogrid[:HEIGHT, :WIDTH]
            inside = ((xs - centre[0]) / radii[0]) ** 2 + ((ys - centre[1]) / radii[1]) ** 2 < 1
            entry["segmentation"] = {"size": [HEIGHT, WIDTH], "counts": encode_mask(inside).runs().tolist()}
        elif with_masks:
            entry["segmentation"] = [points.ravel().tolist()]
        fragments.append(json.dumps(entry, separators=(",", ":"))[1:-1])
    return fragments


def write_annotations(path: Path, images: int, objects: int, fragments: list[str]) -> None:
    rng = np.random.default_rng(0)
    entries = [
        {"id": n + 1, "file_name": f"{n:012d}.jpg", "width": WIDTH, "height": HEIGHT} for n in range(images)
    ]
    categories = [{"id": k + 1, "name": f"class {k}"} for k in range(CLASSES)]
    owners, labels = np.sort(rng.integers(1, images + 1, objects)), rng.integers(1, CLASSES + 1, objects)
    with path.open("w") as file:
        file.write(f'{{"images":{json.dumps(entries)},"categories":{json.dumps(categories)},"annotations":[')
        for written, n in enumerate(rng.permutation(objects).tolist()):  # COCO's are in no order of image
            ids = f'"id":{n + 1},"image_id":{owners[n]},"category_id":{labels[n]}'
            file.write(f"{',' * bool(written)}{{{ids},{fragments[n % SHAPES]}}}")
        file.write("]}")


def measure(job: str, path: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak MiB."""
    done = subprocess.run(
        [sys.executable, "-c", TIMED.format(*JOBS[job]), path], stdout=subprocess.PIPE, check=True
    )
    return tuple(json.loads(done.stdout.splitlines()[-1]))


def annotation_checks(folder: Path) -> bool:
    met = True
    print("labels    images   MB  pycocotools (wall, CPU, MiB)  weightport (wall, CPU, MiB)   CPU   memory")
    for kind in ("polygons", "boxes"):
        fragments, costs = shapes(np.random.default_rng(0), kind == "polygons"), []
        for share in (10, 1):
            images = folder / str(share) / "images"
            if not images.exists():  # empty files, so that finding them is part of what is timed
                images.mkdir(parents=True)
                for n in range(IMAGES // share):
                    os.close(os.open(f"{images}/{n:012d}.jpg", os.O_CREAT))
            path = images.parent / "annotations.json"
            write_annotations(path, IMAGES // share, OBJECTS // share, fragments)
            theirs, ours = measure("pycocotools", path), measure("weightport", path)
            figures = "".join(
                f"{wall:9.1f} s {cpu:6.1f} s {peak:8.0f} " for wall, cpu, peak in (theirs, ours)
            )
            time, memory = ours[1] / theirs[1], ours[2] / theirs[2]
            size = path.stat().st_size / 1e6
            print(
                f"{kind:8} {IMAGES // share:7} {size:4.0f}{figures} {time:5.2f}x  {memory:5.2f}x", flush=True
            )
            costs.append((ours[1], theirs[1]))
        growth, their_growth = np.divide(costs[1], costs[0])
        print(f"  ten times the data takes {growth:.1f}x the CPU time (pycocotools: {their_growth:.1f}x)")
        met &= time <= MOST_TIME and memory <= MOST_MEMORY and growth <= MOST_GROWTH
    return met


def image_checks(folder: Path) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir()
    texture = Image.fromarray(rng.integers(0, 256, (HEIGHT // 3, WIDTH // 3, 3), np.uint8))
    texture.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC).save(folder / "photo", "JPEG", quality=85)
    photo = (folder / "photo").read_bytes()
    for n in range(PHOTOS):
        (folder / f"{n:012d}.jpg").write_bytes(photo + str(n).encode())
    write_annotations(folder / "annotations.json", PHOTOS, 7 * PHOTOS, shapes(rng, with_masks=False))
    wall, cpu, _ = measure("images", folder)
    print(
        f"{PHOTOS} JPEGs of {len(photo) // 1000} kB: {1000 * cpu / PHOTOS:.1f} CPU-ms each, "
        f"{cpu / wall:.1f} cores busy"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        met = annotation_checks(Path(scratch))
        image_checks(Path(scratch, "photos"))
    if not met:
        sys.exit(
            f"Over the limits of {MOST_TIME}x the time, {MOST_MEMORY}x the memory or {MOST_GROWTH}x growth."
        )


if __name__ == "__main__":
    main()
