"""Fine-tuning accuracy, beside Detectron2's or torchvision's from the same weights.

    python -m benchmarks.accuracy box DATA/bccd --with sgd --with adamw --seed 0 --seed 1
    python -m benchmarks.accuracy box DATA/bccd --with detectron2 --with detectron2-adamw
    python -m benchmarks.accuracy box DATA/bccd --head cascade
    python -m benchmarks.accuracy box DATA/bccd --body dinov2 --with adamw --with wired
    python -m benchmarks.accuracy keypoint DATA/glue_tubes
    python -m benchmarks.accuracy mask DATA/coco_person

Every figure is of the last weights, on images that had no part in training or in choosing the weights.
"""

import json
import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import click

import weightport
from benchmarks.peers import wired_rcnn
from tests.support.peers import run_in
from tests.support.places import RESNET18
from weightport.cli.progress import ProgressDisplay
from weightport.datasets.ground_truth import ground_truth
from weightport.datasets.loading import evaluation_data
from weightport.model.families import head_choices
from weightport.training.recipes import RECIPES

BATCH_SIZE, IMAGE_SIZE = 2, 240
BODIES = {
    "resnet18": RESNET18,
    "swin": "hf://microsoft/swin-tiny-patch4-window7-224",
    "dinov2": "hf://facebook/dinov2-small",
}
DETECTRON2_SCRIPT = Path(__file__).parent / "peers" / "detectron2_finetune.py"


@dataclass(frozen=True)
class Trial:
    """`train` and `test` are annotation files inside the data's folder; None is its split of that name."""

    steps: int
    rois: int
    train: str | None = None
    test: str | None = None
    body: str = "resnet18"


TRIALS = {
    "box": Trial(300, 128),
    "keypoint": Trial(150, 32, "derived/keypoints_train.json", "derived/keypoints_test.json"),
    "mask": Trial(
        150, 32, "annotations/person_keypoints_train2017.json", "annotations/person_keypoints_val2017.json"
    ),
}


def with_weightport(
    trial: Trial, task: str, data: Path, head: str, recipe: str, seed: int, folder: Path
) -> dict:
    with ProgressDisplay() as progress:
        trained = weightport.finetune(
            BODIES[trial.body],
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
        metrics = weightport.evaluate(trained.last, data, split="test", output=folder / "test").metrics
        return metrics | {"validation box": trained.metrics["box"]}


def peer_job(trial: Trial, task: str, data: Path, seed: int, folder: Path) -> dict:
    """The settings, and the splits as COCO files in `folder`."""
    folder.mkdir(parents=True)
    job = {"task": task, "folder": str(folder), "seed": seed}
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
    return {"keypoints": [], "sigmas": [], "flip_pairs": []} | job


def our_optimizer(steps: int) -> dict:
    recipe = RECIPES["adamw"]
    warmup = round(recipe.warmup_share * steps)
    return {
        "lr": recipe.lr_for(BATCH_SIZE),
        "weight_decay": recipe.weight_decay,
        "clip_norm": recipe.clip_norm,
        "lr_shares": [recipe.lr_share(step, steps, warmup) for step in range(steps + 1)],
    }


def with_detectron2(
    trial: Trial, task: str, data: Path, head: str, with_adamw: bool, seed: int, folder: Path
) -> dict:
    job = peer_job(trial, task, data, seed, folder) | {"adamw": with_adamw and our_optimizer(trial.steps)}
    weights, config = weightport.convert(RESNET18, to="detectron2-pkl", output=folder / "r18.pkl").outputs
    job |= {"weights": str(weights), "config": str(config), "head": head}
    (folder / "job.json").write_text(json.dumps(job))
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
    type=click.Choice(["adamw", "sgd", "detectron2", "detectron2-adamw", "wired"]),
    multiple=True,
    default=["adamw", "detectron2"],
)
@click.option("--head", type=click.Choice(list(head_choices())), default="faster")
@click.option("--body", type=click.Choice(list(BODIES)), default="resnet18")
@click.option("--steps", type=int, help="Default: 300 for boxes, else 150.")
@click.option("--seed", "seeds", type=int, multiple=True, default=[0])
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the runs in this folder.")
def main(
    task: str,
    data: Path,
    trainers: tuple[str, ...],
    head: str,
    body: str,
    steps: int | None,
    seeds: tuple[int, ...],
    keep: Path | None,
) -> None:
    trial = replace(TRIALS[task], body=body, steps=steps or TRIALS[task].steps)
    if any(name.startswith("wired" if body == "resnet18" else "detectron2") for name in trainers):
        raise click.UsageError("detectron2 is the peer of resnet18, and wired that of the other bodies.")
    with tempfile.TemporaryDirectory() as scratch:
        for trainer in trainers:
            scores = []
            for seed in seeds:
                folder, began = (
                    (keep or Path(scratch)) / f"{task}-{body}-{head}-{trainer}-{seed}",
                    cpu_minutes(),
                )
                if trainer.startswith("detectron2"):
                    metrics = with_detectron2(trial, task, data, head, "adamw" in trainer, seed, folder)
                elif trainer == "wired":
                    job = peer_job(trial, task, data, seed, folder)
                    metrics = wired_rcnn.train_and_score(BODIES[body].removeprefix("hf://"), job)
                else:
                    metrics = with_weightport(trial, task, data, head, trainer, seed, folder)
                scores.append(metrics[task]["AP"])
                figures = (f"{kind} AP {m['AP']:.1f} AP50 {m['AP50']:.1f}" for kind, m in metrics.items())
                click.echo(
                    f"{trainer}, seed {seed}: {', '.join(figures)}; {cpu_minutes() - began:.1f} CPU-minutes"
                )
            if len(seeds) > 1:
                click.echo(f"{trainer}, mean: {task} AP {fmean(scores):.1f}")


if __name__ == "__main__":
    main()
