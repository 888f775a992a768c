"""Does `finetune --task mesh` learn? Mesh AP of a trained model, and of the same model with new 3-D heads.

    python -m benchmarks.mesh_training FOLDER                      generated solids, scored on unseen ones
    python -m benchmarks.mesh_training FOLDER --overfit pix3d.json  a few items, scored on themselves

The run, and the meshes and pictures of a few scored images, are left in FOLDER.
"""

import argparse
import time
from pathlib import Path

import weightport
from tests.support.places import RESNET18
from tests.support.solids import write_solids
from weightport.datasets.loading import evaluation_data
from weightport.detector.new_heads import with_heads
from weightport.model import names
from weightport.reading.opening import open_checkpoint
from weightport.training.settings import TASK_HEADS
from weightport.writing.saving import save_checkpoint

SETTINGS = {"task": "mesh", "batch_size": 1, "lr": 4e-4, "rois": 8, "image_size": 96, "device": "cpu"}
# Each image holds one object, so fewer proposals and detections than the usual lose little and save minutes.
SCORING = {"device": "cpu", "force": True, "conventions": {"proposals_after_nms": 50, "max_detections": 3}}
NEW_HEADS = {"trained": (), "new mesh head": ("mesh",), "new 3-D heads": ("depth", "voxel", "mesh")}


def with_new(heads, trained, path):
    """The boxes and scores stay the trained ones, so only the shapes differ."""
    checkpoint = open_checkpoint(trained).checkpoint
    kept = checkpoint.only(*(name for name in names.COMPONENTS if name not in heads))
    fresh = with_heads(kept, classes=checkpoint.class_names, heads=TASK_HEADS["mesh"]).checkpoint
    save_checkpoint(fresh, "safetensors", path, force=True)
    return path


def train(folder, data, scored, steps, flip):
    started = time.process_time()
    options = {"steps": steps, "val_every": steps, "flip": flip, **SETTINGS}
    weightport.finetune(RESNET18, data, val=scored, output=folder / "run", **options)
    print(f"{steps} steps in {(time.process_time() - started) / 60:.1f} CPU-minutes", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--overfit", type=Path, metavar="JSON")
    parser.add_argument("--steps", type=int)
    arguments = parser.parse_args()
    folder, data = arguments.folder, arguments.overfit

    trained = folder / "run" / "weights" / "last.safetensors"
    scored = data or folder / "data" / "solids_val.json"
    if not trained.exists():
        if data is None:
            data = write_solids(folder / "data", "train", 400, seed=0)
            write_solids(folder / "data", "val", 32, seed=1)
        steps = arguments.steps or (150 if arguments.overfit else 400)
        train(folder, data, scored, steps, flip=not arguments.overfit)

    for name, heads in NEW_HEADS.items():
        weights = with_new(heads, trained, folder / "scored.safetensors")
        result = weightport.evaluate(weights, scored, output=folder / name, **SCORING)
        box, mask, mesh = (result.metrics[task] for task in ("box", "mask", "mesh"))
        print(f"{name}: box AP50 {box['AP50']}, mask AP50 {mask['AP50']}, mesh {mesh}")
        print(f"  mesh AP by class: {result.per_class['mesh']}", flush=True)
    images = [image.path for image in evaluation_data(scored).dataset.images[:4]]
    weightport.predict(trained, images, output=folder / "predictions", **SCORING)


if __name__ == "__main__":
    main()
