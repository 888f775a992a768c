"""What augmentation and weight averaging add to box AP, from timm's ResNet-18.

    python -m benchmarks.augmentation DATA/bccd --augment none --augment scale,colour --steps 1000

A run with --ema leaves the plain weights as `last` and their average as `best`, so one run scores both.
"""

import tempfile
from pathlib import Path

import click

import weightport
from benchmarks.accuracy import BATCH_SIZE, BODIES, cpu_minutes

# The annotations to train on, to validate on and to test on. None is the dataset's own split.
SPLITS = {
    "glue_tubes": ("derived/keypoints_train.json", None, "derived/keypoints_test.json"),
    "coco_person": (
        "annotations/person_keypoints_train2017.json",
        "annotations/person_keypoints_val2017.json",
        "",
    ),
}


@click.command(help=__doc__.splitlines()[0])
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--augment", "candidates", multiple=True, default=["none", "scale,colour"])
@click.option("--steps", type=int, default=1000)
@click.option("--image-size", type=int, default=128)
@click.option("--seed", type=int, default=0)
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the runs in this folder.")
def main(data, candidates, steps, image_size, seed, keep):
    train, val, test = SPLITS.get(data.name, ("", None, None))
    options = {"task": "box", "batch_size": BATCH_SIZE, "image_size": image_size, "rois": 64, "seed": seed}
    options |= {"steps": steps, "val_every": steps, "ema": True, "val": val and data / val}
    with tempfile.TemporaryDirectory() as scratch:
        for augment in candidates:
            began, folder = cpu_minutes(), (keep or Path(scratch)) / f"{data.name}-{augment}-{steps}-{seed}"
            run = weightport.finetune(
                BODIES["resnet18"], data / train, augment=augment, output=folder / "run", **options
            )

            def box_ap(weights, file, split, folder=folder):
                output = folder / f"{weights.stem}-{split}"
                own = {"data": data / file} if file else {"data": data / train, "split": split}
                return weightport.evaluate(weights, output=output, **own).metrics["box"]["AP"]

            figures = {"validation": box_ap(run.last, val, "val"), "averaged": run.metrics["box"]["AP"]}
            figures |= {} if test == "" else {"test": box_ap(run.last, test, "test")}
            said = ", ".join(f"{name} {value:.1f}" for name, value in figures.items())
            click.echo(
                f"{data.name}, {augment}, {steps} steps: {said}; {cpu_minutes() - began:.1f} CPU-minutes"
            )


if __name__ == "__main__":
    main()
