"""The test AP of a RetinaNet or an FCOS on timm's ResNet-18, trained by weightport and by torchvision.

    python -m benchmarks.one_stage_accuracy retinanet DATA/bccd

Both take the same body, steps, batch and size, and are scored with their last weights. torchvision's model
is trained with the SGD recipe that `benchmarks.accuracy` gives Detectron2.
"""

import io
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import click
import numpy as np
import torch
from pycocotools.cocoeval import COCOeval
from torchvision.models import detection, resnet18
from torchvision.ops import FrozenBatchNorm2d
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

import weightport
from benchmarks.accuracy import BATCH_SIZE, IMAGE_SIZE, cpu_minutes
from tests.support.places import RESNET18
from tests.support.trained import trained_arrays
from weightport.datasets.ground_truth import ground_truth
from weightport.datasets.loading import evaluation_data
from weightport.detector.preprocessing import as_image
from weightport.training.recipes import RECIPES

MODELS = {"retinanet": (detection.RetinaNet, 512), "fcos": (detection.FCOS, 256)}  # and what P6 reads


def with_weightport(head, data, steps, seed, folder):
    options = {"steps": steps, "val_every": steps, "batch_size": BATCH_SIZE, "image_size": IMAGE_SIZE}
    trained = weightport.finetune(RESNET18, data, head=head, seed=seed, output=folder / "run", **options)
    return weightport.evaluate(trained.last, data, split="test", output=folder / "test").metrics["box"]


def with_torchvision(head, data, steps, seed, folder):
    train, test = (evaluation_data(data, split).dataset for split in ("train", "test"))
    torch.manual_seed(seed)
    body, (kind, top) = resnet18(norm_layer=FrozenBatchNorm2d), MODELS[head]
    body.load_state_dict({key: torch.tensor(values) for key, values in trained_arrays().items()})
    backbone = detection.backbone_utils._resnet_fpn_extractor(body, 3, [2, 3, 4], LastLevelP6P7(top, 256))
    model = kind(backbone, len(train.classes), IMAGE_SIZE, score_thresh=0.05)
    _train(model, train, steps, np.random.default_rng(seed))
    return _scores(model.eval(), test)


def _example(dataset, index, is_flipped=False):
    image, objects = as_image(np.asarray(dataset.images[index].open())) / 255, dataset.objects_of(index)
    boxes = torch.tensor(objects.boxes).float()
    if is_flipped:
        image, boxes[:, ::2] = image.flip(2), image.shape[2] - boxes[:, [2, 0]]
    return image, {"boxes": boxes, "labels": torch.tensor(objects.labels).long()}


def _train(model, dataset, steps, rng):
    recipe = RECIPES["sgd"]
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.SGD(learning, recipe.lr_for(BATCH_SIZE), 0.9, weight_decay=recipe.weight_decay)
    warmup = round(recipe.warmup_share * steps)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: recipe.lr_share(step, steps, warmup))
    order = np.concatenate([rng.permutation(len(dataset)) for _ in range(steps)])
    for batch in order[: steps * BATCH_SIZE].reshape(steps, -1):
        images, targets = zip(*(_example(dataset, int(i), rng.random() < 0.5) for i in batch), strict=True)
        optimizer.zero_grad()
        sum(model(images, targets).values()).backward()
        optimizer.step()
        schedule.step()


@torch.no_grad()
def _scores(model, dataset):
    rows = []
    for index in range(len(dataset)):
        (found,) = model([_example(dataset, index)[0]])
        near, far, scores = found["boxes"][:, :2], found["boxes"][:, 2:], found["scores"][:, None]
        image = torch.full_like(scores, index + 1)
        rows.append(torch.cat([image, near, far - near, scores, found["labels"][:, None] + 1], 1))
    truth = ground_truth(dataset)
    with redirect_stdout(io.StringIO()):
        scorer = COCOeval(truth, truth.loadRes(torch.cat(rows).numpy()), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return {"AP": 100 * scorer.stats[0], "AP50": 100 * scorer.stats[1]}


TRAINERS = {"weightport": with_weightport, "torchvision": with_torchvision}


@click.command(help=__doc__.splitlines()[0])
@click.argument("head", type=click.Choice(list(MODELS)))
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--with", "trainers", type=click.Choice(list(TRAINERS)), multiple=True, default=list(TRAINERS))
@click.option("--steps", type=int, default=300)
@click.option("--seed", type=int, default=0)
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the runs in this folder.")
def main(head, data, trainers, steps, seed, keep):
    with tempfile.TemporaryDirectory() as scratch:
        for trainer in trainers:
            began = cpu_minutes()
            scores = TRAINERS[trainer](head, data, steps, seed, (keep or Path(scratch)) / f"{head}-{seed}")
            figures = f"AP {scores['AP']:.1f} AP50 {scores['AP50']:.1f}"
            click.echo(f"{head}, {trainer}, seed {seed}: {figures}; {cpu_minutes() - began:.1f} CPU-minutes")


if __name__ == "__main__":
    main()
