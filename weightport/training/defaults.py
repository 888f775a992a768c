"""Choose each setting that the user left out, and warn of given ones that look wrong."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from weightport.batches.presets import NONE
from weightport.datasets.dataset import Dataset
from weightport.detector.preprocessing import usual_side
from weightport.model.checkpoint import Checkpoint
from weightport.model.errors import WeightportError
from weightport.model.families import head_choices
from weightport.model.findings import Finding, rule
from weightport.model.tiles import tile_count, tile_side
from weightport.model.words import counted
from weightport.training.augment_choice import checked_presets
from weightport.training.body_settings import BODY_SETTINGS, body_settings, check_body_settings
from weightport.training.precision import check_precision, choose_precision
from weightport.training.recipes import RECIPES, Recipe
from weightport.training.settings import LIMITS, TASK_HEADS, GivenSettings, Settings, flag_of

EPOCHS = 12  # the frameworks' "1x" schedule
# A small dataset needs more epochs than that, for new heads to converge at all.
FEWEST_IMAGES_SEEN, MOST_EPOCHS = 2400, 100
LONGEST_WARMUP = 1000
IMAGES_FOR_BATCH_STATISTICS = 16
MOST_EVALUATIONS = 20
# Adam is unstable from about here, and SGD's rule starts here, so a rate tells which its user has in mind.
LOWEST_SGD_RATE = 0.001
LR_TOO_HIGH, LR_TOO_LOW = 5, 1 / 20  # as multiples of the rule

Choice = tuple[Any, str]  # a value, and the reason for it


def _head(checkpoint: Checkpoint) -> Choice:
    head = checkpoint.architecture.head
    if head is None:
        first, *others = head_choices()
        return first, f"default; --head also takes {', '.join(others)}" if others else "default"
    return head.choice(), "the detector's own"


def _learns(head: str, task: str) -> bool:
    return set(TASK_HEADS[task]) <= set(head_choices()[head].LEARNS)


def check_head(requested: GivenSettings, checkpoint: Checkpoint) -> None:
    head, task = requested.get("head") or _head(checkpoint)[0], requested.get("task")
    if task and not _learns(head, task):
        able = " or ".join(other for other in head_choices() if _learns(other, task))
        tasks = " or ".join(other for other in TASK_HEADS if _learns(head, other))
        raise WeightportError(
            f"A {head} head cannot learn --task {task}.", f"Use --task {tasks}, or --head {able}.", "--task"
        )


def _task(requested: str | None, dataset: Dataset, head: str) -> Choice:
    available = [task for task in dataset.tasks if _learns(head, task)]
    if requested is None:
        if available[-1] != dataset.tasks[-1]:
            return available[-1], f"a {head} head cannot learn the {dataset.tasks[-1]} annotations"
        others = f"; --task also takes {', '.join(available[:-1])}" if len(available) > 1 else ""
        return available[-1], f"from the annotations{others}"
    if requested not in available:
        needed = {"mask": "masks", "keypoint": "labelled keypoints", "mesh": "3-D models with poses"}
        raise WeightportError(
            f"--task {requested} needs {needed[requested]}, and the training annotations have none.",
            f"Use --task {' or '.join(available)}, or other annotations.",
        )
    return requested, "from --task"


def plan(
    requested: GivenSettings,
    checkpoint: Checkpoint,
    train: Dataset,
    val_images: int,
    device: torch.device,
    devices: int,
) -> Settings:
    given: dict[str, Any] = {name: value for name, value in requested.items() if value is not None}
    values: dict[str, Any] = {"device": str(device), "devices": devices, "rounds_as_released": False}
    origins: dict[str, str] = {}

    def settle(name: str, value: Any, reason: str = "default") -> Any:
        values[name] = given.get(name, value)
        origins[name] = f"from {flag_of(name)}" if name in given else reason
        return values[name]

    head = settle("head", *_head(checkpoint))
    task = settle("task", *_task(given.get("task"), train, head))
    accumulate = settle("accumulate", 1)
    passes, per_pass = devices * accumulate, 4 if device.type == "cuda" else 2
    batch = settle("batch_size", per_pass * passes, f"{per_pass} images for each device and pass")
    check_batch(batch, devices, accumulate)
    recipe = RECIPES[settle("recipe", *_recipe(given.get("lr"), batch))]
    tile = _settle_tiles(settle, given, checkpoint, task)
    steps = settle("steps", *_steps(_crops(train, tile), batch, "tiles" if tile else "images"))
    settle("lr", recipe.lr_for(batch), f"linear rule: {_rule(recipe, batch)}")
    warmup = min(round(recipe.warmup_share * steps), LONGEST_WARMUP)
    settle("warmup", warmup, f"{recipe.warmup_share:.0%} of the steps, {LONGEST_WARMUP} at most")
    image_size = settle(
        "image_size", *((tile, "a tile, as it is") if tile else _image_size(checkpoint, train))
    )
    settle("rois", *_rois(task, image_size))
    if not head_choices()[head].SAMPLES_REGIONS:
        origins["rois"] = f"not used: a {head} head samples no regions"
    settle("norms", *_norms(checkpoint, batch // passes))
    _check_norms(values["norms"], checkpoint)
    settle("frozen_stages", recipe.frozen_stages, "default; 1 is the stem")
    if settle("in_channels", checkpoint.conventions.bands, "the weights' own") != 3:
        settle("frozen_stages", 0, "the first layer has to learn the bands")
    epochs = steps * batch / _crops(train, tile)
    suited = body_settings(checkpoint, recipe, epochs)
    if "drop_path" in suited and values["frozen_stages"] == LIMITS["frozen_stages"][1]:
        suited["drop_path"] = 0.0, "the body is frozen"
    for name in (name for name in BODY_SETTINGS if name in given or name in suited):
        settle(name, *suited.get(name, (None, "")))
    check_body_settings(given, checkpoint, values["norms"])
    settle("flip", *_flip(task, train))
    settle("smallest_scale", 1.0, "default: every step has the same size")
    values["augment"] = checked_presets(settle("augment", NONE), task)
    settle("ema", False)
    settle("patience", 0, "default: the run makes all its steps")
    width = checkpoint.architecture.body.features()[-1].width
    chosen = (None, "") if "precision" in given else choose_precision(device, width)
    check_precision(settle("precision", *chosen), device)
    if device.type == "cpu" and values["frozen_stages"] >= 4:  # four are all of a C4 detector's body
        settle("keeps_features", True, "if no layer of the body learns")
    settle("compile", False)
    settle("seed", 0)
    settle("val_every", *_val_every(steps, batch, val_images * _crops(train, tile) // len(train)))
    settle("save_every", None, "by the clock, and at each evaluation")
    return Settings(**values, origins=origins)


def check_batch(batch_size: int, devices: int, accumulate: int) -> None:
    if batch_size < devices * accumulate:
        raise WeightportError(
            f"A batch of {batch_size} cannot be shared by {devices} device(s) in {accumulate} pass(es).",
            f"--batch-size counts all the images of a step. Give {devices * accumulate} or more.",
        )


@rule("learning-rate")
def learning_rate(settings: Settings) -> Iterator[Finding]:
    """The learning rate is far from what suits the batch.

    Published rates belong to a batch, usually 16 images on 8 GPUs. On 2 images the same rate diverges within
    a few hundred steps. The warning comes from 5 times the linear scaling rule, and from a twentieth of it.
    Your rate is used all the same.
    """
    recipe = settings.method
    by_rule = recipe.lr_for(settings.batch_size)
    ratio = settings.lr / by_rule
    if ratio >= LR_TOO_HIGH:
        suits = round(settings.lr / recipe.lr_per_image)
        other_batch = f" It would suit a batch of {suits}." if suits <= recipe.linear_up_to else ""
        verdict = f"{ratio:,.0f} times the usual {by_rule:g}, so the run may diverge.{other_batch}"
    elif ratio <= LR_TOO_LOW:
        verdict = f"1/{1 / ratio:.0f} of the usual {by_rule:g}, so new layers will learn little."
    else:
        return
    yield Finding.warning(
        "learning-rate",
        where="--lr",
        message=f"--lr {settings.lr:g} for {settings.recipe} on {settings.batch_size} images is {verdict}",
        remedy=f"Leave --lr out, or use --recipe {settings.recipe} --lr {by_rule:g}.",
    )


@rule("long-warmup")
def long_warmup(settings: Settings) -> Iterator[Finding]:
    """The warm-up is longer than the run, so the learning rate never reaches `--lr`.

    It happens when a published warm-up of 500 or 1,000 steps is kept for a short run.
    """
    if settings.warmup > settings.steps:
        yield Finding.warning(
            "long-warmup",
            where="--warmup",
            message=f"--warmup {settings.warmup} is longer than the run's {counted(settings.steps, 'step')}, "
            f"so the rate never reaches {settings.lr:g}.",
            remedy="Leave --warmup out, or give more --steps.",
        )


@rule("batch-statistics")
def batch_statistics(settings: Settings) -> Iterator[Finding]:
    """Batch norms are to be trained on too few images at a time.

    Each pass on each device is normalised by its own statistics. From one or two images these are noise,
    and the pretrained features are lost. The warning comes below 8 images.
    """
    images = settings.batch_size // (settings.devices * settings.accumulate)
    if settings.norms == "trained" and images < IMAGES_FOR_BATCH_STATISTICS // 2:
        yield Finding.warning(
            "batch-statistics",
            where="--norms",
            message=f"--norms trained takes its statistics from {images} image(s) at a time.",
            remedy="Leave --norms out, or use --norms affine.",
        )


def _recipe(lr: float | None, batch: int) -> Choice:
    if lr is not None and lr >= max(LOWEST_SGD_RATE, 2 * RECIPES["adamw"].lr_for(batch)):
        return "sgd", f"--lr {lr:g} is a rate for SGD; --recipe adamw overrides"
    return "adamw", "default"


def _rule(recipe: Recipe, batch: int) -> str:
    capped = " (the most that count)" if batch > recipe.linear_up_to else ""
    return f"{recipe.lr_per_image:g} x {min(batch, recipe.linear_up_to)} images{capped}"


def _settle_tiles(
    settle: Callable[..., Any], given: Mapping[str, Any], checkpoint: Checkpoint, task: str
) -> int:
    tile = tile_side(checkpoint, given.get("tile"), given.get("overlap"), given.get("image_size"))
    if tile and task == "mesh":
        raise WeightportError("Meshes cannot be learnt from tiles.", "Leave out --tile, or use --task mask.")
    if tile:
        settle("tile", tile, "the detector's own")
        settle("overlap", checkpoint.conventions.tile_overlap, "of tiles, when detecting")
    return tile


def _crops(train: Dataset, tile: int) -> int:
    return sum(tile_count(image.height, image.width, tile) for image in train.images) if tile else len(train)


def _steps(images: int, batch: int, unit: str) -> Choice:
    epochs = min(max(EPOCHS, math.ceil(FEWEST_IMAGES_SEEN / images)), MOST_EPOCHS)
    return math.ceil(epochs * images / batch), f"{epochs} epochs of {images} {unit}, {batch} at a time"


def _image_size(checkpoint: Checkpoint, train: Dataset) -> Choice:
    usual = usual_side(checkpoint.conventions)
    if checkpoint.architecture.head and checkpoint.conventions.min_size:
        return usual, "the detector's own"
    median = round(float(np.median(train.sizes.min(axis=1))))
    if median >= usual:
        return usual, "the usual short side"
    return max(median, 128), "the images' median short side" if median >= 128 else "the least that is chosen"


def _rois(task: str, image_size: int) -> Choice:
    if task == "mesh":
        return 64, "as Mesh R-CNN"
    return 512 if image_size >= 600 else 256 if image_size >= 400 else 128, "per image, to suit its size"


def _norms(checkpoint: Checkpoint, images_per_pass: int) -> Choice:
    kind = checkpoint.architecture.norm
    if kind == "group":
        return "affine", "group norms keep no statistics, so they train at any batch size"
    if kind == "layer" and not any(checkpoint.batch_norms()):
        return "affine", "layer norms keep no statistics, so they train at any batch size"
    if kind == "none":
        return "frozen", "the body has none"
    if checkpoint.has_folded_norms:
        return "frozen", "their statistics are folded into the weights, and batch statistics would undo that"
    if images_per_pass < IMAGES_FOR_BATCH_STATISTICS:
        return "frozen", f"{images_per_pass} image(s) at a time are too few for batch statistics"
    return "trained", f"{images_per_pass} images at a time are enough for batch statistics"


def _check_norms(norms: str, checkpoint: Checkpoint) -> None:
    if norms != "frozen" and checkpoint.has_folded_norms:
        raise WeightportError(
            f"--norms {norms} does not fit this checkpoint: its statistics are folded into the weights.",
            "Leave --norms out, or start from the checkpoint as it was before folding.",
        )


def _flip(task: str, train: Dataset) -> Choice:
    if task != "keypoint" or train.skeleton is None:
        return True, "default"
    skeleton = train.skeleton
    if skeleton.unpaired:
        return False, f"keypoint {skeleton.unpaired[0]} has no twin on the other side"
    if skeleton.flip_pairs:
        return True, f"swapping {len(skeleton.flip_pairs)} pair(s) of keypoints"
    if all(name.isdigit() for name in skeleton.names):
        return False, "the keypoints have no names, so left and right cannot be paired"
    return True, "no keypoint is named left or right, so none is swapped"


def _val_every(steps: int, batch: int, val_images: int) -> Choice:
    # Scoring an image costs about half as much as training on one.
    every = math.ceil(steps / min(max(steps * batch // (3 * val_images), 1), MOST_EVALUATIONS))
    return every, f"{counted(math.ceil(steps / every), 'evaluation')}, to keep most of the time for training"
