"""Box AP under candidates for finetune's defaults. They are chosen on the validation figures alone.

    python -m benchmarks.tuning DATA/bccd --try augment=none --try augment=scale,colour
    python -m benchmarks.tuning DATA/bccd --body swin --steps 150 --try "body_lr=0.8 layer_decay=0.9"

A run with --ema leaves the plain weights as `last` and their average as `best`, so one run scores both.
"""

import tempfile
from pathlib import Path

import click
import yaml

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


def figures(data, body, folder, with_test, **options):
    train, val, test = SPLITS.get(data.name, ("", None, None))
    options |= {"task": "box", "batch_size": BATCH_SIZE, "rois": 64, "ema": True, "val": val and data / val}
    run = weightport.finetune(BODIES[body], data / train, output=folder / "run", **options)

    def box_ap(file, split):
        own = {"data": data / file} if file else {"data": data / train, "split": split}
        return weightport.evaluate(run.last, output=folder / split, **own).metrics["box"]["AP"]

    found = {"validation": box_ap(val, "val"), "averaged": run.metrics["box"]["AP"]}
    return found | ({"test": box_ap(test, "test")} if with_test and test != "" else {})


@click.command(help=__doc__.splitlines()[0])
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--try", "candidates", multiple=True, default=["augment=none", "augment=scale,colour"])
@click.option("--body", type=click.Choice(list(BODIES)), default="resnet18")
@click.option("--steps", type=int, default=1000)
@click.option("--image-size", type=int, default=128)
@click.option("--seed", type=int, default=0)
@click.option("--test", "with_test", is_flag=True, help="Score the test split too.")
def main(data, candidates, body, with_test, **options):
    for candidate in candidates:
        began, pairs = cpu_minutes(), (pair.split("=") for pair in candidate.split())
        settings = (
            options | {"val_every": options["steps"]} | {key: yaml.safe_load(text) for key, text in pairs}
        )
        with tempfile.TemporaryDirectory() as scratch:
            found = figures(data, body, Path(scratch), with_test, **settings)
        said = ", ".join(f"{name} {value:.1f}" for name, value in found.items())
        click.echo(f"{data.name}, {candidate}: {said}; {cpu_minutes() - began:.1f} CPU-minutes")


if __name__ == "__main__":
    main()
