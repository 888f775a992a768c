"""Fine-tuning accuracy from timm's ResNet-18, beside Detectron2's from the same weights.

    python -m benchmarks.accuracy box DATA/bccd --with sgd --with adamw --seed 0 --seed 1
    python -m benchmarks.accuracy box DATA/bccd --head cascade
    python -m benchmarks.accuracy keypoint DATA/glue_tubes
    python -m benchmarks.accuracy mask DATA/coco_person

Every figure is of the last weights, on images that had no part in training or in choosing the weights.
"""

import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import click

import weightport
from tests.support.peers import run_in
from tests.support.places import RESNET18
from weightport.cli.progress import ProgressDisplay
from weightport.datasets.ground_truth import ground_truth
from weightport.datasets.loading import evaluation_data
from weightport.model.families import head_choices

BATCH_SIZE, IMAGE_SIZE = 2, 240
DETECTRON2_SCRIPT = Path(__file__).parent / "peers" / "detectron2_finetune.py"


@dataclass(frozen=True)
class Trial:
    """`train` and `test` are annotation files inside the data's folder; None is its split of that name."""

    steps: int
    rois: int
    train: str | None = None
    test: str | None = None


TRIALS = {
    "box": Trial(300, 128),
    "keypoint": Trial(150, 32, "derived/keypoints_train.json", "derived/keypoints_test.json"),
    "mask": Trial(
        150, 32, "annotations/person_keypoints_train2017.json", "annotations/person_keypoints_val2017.json"
    ),
}


def with_weightport(task: str, data: Path, head: str, recipe: str, seed: int, folder: Path) -> dict:
    trial = TRIALS[task]
    with ProgressDisplay() as progress:
        trained = weightport.finetune(
            RESNET18,
            data / (trial.train or ""),
            val=trial.test and data / trial.test,
            task=task,
            head=head,
            recipe=recipe,
            steps=trial.steps,
            val_every=trial.steps,
            batch_size=BATCH_SIZE,
            image_size=IMAGE_SIZE,
            rois=trial.rois,
            seed=seed,
            output=folder / "run",
            progress=progress,
        )
        if trial.test:  # scored once, at the end, so nothing was chosen on it
            return trained.metrics
        return weightport.evaluate(trained.last, data, split="test", output=folder / "test").metrics


def with_detectron2(task: str, data: Path, head: str, seed: int, folder: Path) -> dict:
    trial = TRIALS[task]
    folder.mkdir(parents=True)
    weights, config = weightport.convert(RESNET18, to="detectron2-pkl", output=folder / "r18.pkl").outputs
    job = {"task": task, "weights": str(weights), "config": str(config), "folder": str(folder), "seed": seed}
    job |= {"head": head}
    job |= {"steps": trial.steps, "rois": trial.rois, "batch_size": BATCH_SIZE, "image_size": IMAGE_SIZE}
    for split, file in (("train", trial.train), ("test", trial.test)):
        dataset = evaluation_data(data / (file or ""), None if file else split, task=task).dataset
        labels = ground_truth(dataset).dataset
        for entry, image in zip(labels["images"], dataset.images, strict=True):
            entry["file_name"] = os.path.abspath(image.path)
        (folder / f"{split}.json").write_text(json.dumps(labels))
        job[split] = str(folder / f"{split}.json"), ""
    skeleton = dataset.skeleton
    job["classes"] = len(dataset.classes)
    job |= (
        {"keypoints": skeleton.names, "sigmas": skeleton.sigmas, "flip_pairs": skeleton.flip_pairs}
        if skeleton
        else {}
    )
    (folder / "job.json").write_text(json.dumps({"keypoints": [], "sigmas": [], "flip_pairs": []} | job))
    return json.loads(
        run_in("detectron2", DETECTRON2_SCRIPT, folder / "job.json", timeout=3 * 3600).splitlines()[-1]
    )


def cpu_minutes() -> float:
    return sum(os.times()[:4]) / 60


@click.command(help=__doc__.splitlines()[0])
@click.argument("task", type=click.Choice(list(TRIALS)))
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--with",
    "trainers",
    type=click.Choice(["adamw", "sgd", "detectron2"]),
    multiple=True,
    default=["adamw", "detectron2"],
)
@click.option("--head", type=click.Choice(list(head_choices())), default="faster")
@click.option("--seed", "seeds", type=int, multiple=True, default=[0])
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the runs in this folder.")
def main(
    task: str, data: Path, trainers: tuple[str, ...], head: str, seeds: tuple[int, ...], keep: Path | None
) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for trainer in trainers:
            scores = []
            for seed in seeds:
                folder, began = (keep or Path(scratch)) / f"{task}-{head}-{trainer}-{seed}", cpu_minutes()
                if trainer == "detectron2":
                    metrics = with_detectron2(task, data, head, seed, folder)
                else:
                    metrics = with_weightport(task, data, head, trainer, seed, folder)
                scores.append(metrics[task]["AP"])
                figures = (f"{kind} AP {m['AP']:.1f} AP50 {m['AP50']:.1f}" for kind, m in metrics.items())
                click.echo(
                    f"{trainer}, seed {seed}: {', '.join(figures)}; {cpu_minutes() - began:.1f} CPU-minutes"
                )
            if len(seeds) > 1:
                click.echo(f"{trainer}, mean: {task} AP {fmean(scores):.1f}")


if __name__ == "__main__":
    main()
