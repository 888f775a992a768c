from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support.networks import tiny_backbone, tiny_detector
from tests.support.runs import settings_for
from weightport.cli.commands.finetune import command
from weightport.datasets.keypoints import Skeleton
from weightport.model.errors import WeightportError
from weightport.model.modules import Affine, BatchNorm
from weightport.model.tensors import Tensor
from weightport.training.defaults import batch_statistics, learning_rate, long_warmup
from weightport.training.precision import choose_precision
from weightport.training.settings import CHOICES, check_values


@pytest.mark.parametrize(("batch", "lr"), [(2, 0.0025), (8, 0.01), (16, 0.02)])
def test_the_sgd_rule_gives_the_frameworks_published_rates(train, batch, lr):
    assert settings_for(train, recipe="sgd", batch_size=batch).lr == lr


@pytest.mark.parametrize("recipe", ["adamw", "sgd"])
def test_four_times_the_batch_takes_four_times_the_rate_and_a_quarter_of_the_steps(train, recipe):
    small, large = (settings_for(train, recipe=recipe, batch_size=batch) for batch in (1, 4))

    assert (large.lr, large.steps) == (pytest.approx(4 * small.lr), small.steps / 4)


def test_the_rule_follows_the_batch_of_all_processes_and_passes(train):
    settings = settings_for(train, devices=4, accumulate=2, recipe="sgd")

    assert (settings.batch_size, settings.lr) == (16, 0.02)


def test_the_sgd_recipe_is_detectron2_s_schedule(train):
    settings = settings_for(train, recipe="sgd", steps=300, batch_size=2)

    rates = [settings.lr_at(step) for step in (0, 25, 50, 239, 240, 299)]

    assert rates == pytest.approx([2.5e-6, 0.0025 * 0.5005, 0.0025, 0.0025, 0.00025, 0.00025])


@pytest.mark.parametrize(("steps", "warmup"), [(1, None), (300, None), (5, 50), (10, 0)])
def test_every_step_has_a_rate_above_zero_and_none_above_the_peak(train, steps, warmup):
    settings = settings_for(train, steps=steps, warmup=warmup)

    assert all(0 < settings.lr_at(step) <= settings.lr for step in range(steps))


def test_a_warmup_longer_than_the_run_gets_a_warning(train):
    assert [found.rule for found in long_warmup(settings_for(train, steps=300, warmup=1000))] == [
        "long-warmup"
    ]
    assert not list(long_warmup(settings_for(train, steps=1)))


def test_text_is_not_taken_for_a_switch():
    with pytest.raises(WeightportError, match="--flip cannot be 'no'"):
        check_values({"flip": "no"})


def test_an_explicit_value_wins_and_each_value_says_where_it_came_from(train):
    settings = settings_for(train, lr=0.0003, warmup=0, flip=False, batch_size=4)

    assert (settings.lr, settings.warmup, settings.flip) == (0.0003, 0, False)
    assert settings.origins["lr"] == "from --lr"
    assert (settings.steps, settings.origins["steps"]) == (125, "100 epochs of 5 images, 4 at a time")


def test_an_8_gpu_rate_on_2_images_is_used_with_a_warning(train):
    settings = settings_for(train, lr=0.02, batch_size=2)

    (finding,) = learning_rate(settings)

    assert (settings.lr, settings.recipe, finding.severity) == (0.02, "sgd", "warning")
    assert "8 times" in finding.message and "batch of 16" in finding.message
    assert "--lr 0.0025" in finding.remedy


@pytest.mark.parametrize(
    ("lr", "batch", "recipe"),
    [(0.0025, 2, "sgd"), (0.01, 2, "sgd"), (0.02, 16, "sgd"), (1e-4, 2, "adamw"), (1e-4, 16, "adamw")],
)
def test_usual_rates_get_their_optimizer_and_no_alarm(train, lr, batch, recipe):
    settings = settings_for(train, lr=lr, batch_size=batch)

    assert (settings.recipe, list(learning_rate(settings))) == (recipe, [])


def test_a_rate_too_low_to_learn_is_pointed_out(train):
    assert [finding.rule for finding in learning_rate(settings_for(train, lr=1e-7))] == ["learning-rate"]


def folded(checkpoint, as_batch_norm):
    def fold(norm):
        zeros, ones = (Tensor.of(np.full(norm.weight.shape, value, np.float32)) for value in (0, 1))
        return (
            BatchNorm(norm.weight, norm.bias, zeros, ones)
            if as_batch_norm
            else Affine(norm.weight, norm.bias)
        )

    return checkpoint.with_modules({name: fold(norm) for name, norm in checkpoint.batch_norms()})


@pytest.mark.parametrize(
    ("checkpoint", "wishes", "norms", "reason"),
    [
        (tiny_backbone(), {"batch_size": 2}, "frozen", "too few"),
        (tiny_backbone(), {"batch_size": 16}, "trained", "enough"),
        (tiny_backbone(), {"batch_size": 16, "accumulate": 8}, "frozen", "too few"),
        (tiny_backbone(norm="group"), {"batch_size": 1}, "affine", "no statistics"),
        (folded(tiny_backbone(), False), {"batch_size": 64}, "frozen", "folded"),
        (folded(tiny_backbone(), True), {"batch_size": 64}, "frozen", "folded"),
    ],
)
def test_norms_suit_the_checkpoint_and_the_batch(train, checkpoint, wishes, norms, reason):
    settings = settings_for(train, checkpoint, **wishes)

    assert settings.norms == norms
    assert reason in settings.origins["norms"]


def test_folded_statistics_cannot_be_trained(train):
    with pytest.raises(WeightportError, match="folded"):
        settings_for(train, folded(tiny_backbone(), True), norms="trained")


def test_batch_statistics_of_two_images_get_a_warning(train):
    assert len(list(batch_statistics(settings_for(train, norms="trained", batch_size=2)))) == 1


def test_the_task_is_the_richest_that_the_annotations_can_teach(train):
    everything = np.arange(len(train.objects))
    masks = train.with_values("keypoints", everything, 0)
    boxes = masks.with_values("masks", everything, None)

    assert [settings_for(dataset).task for dataset in (train, masks, boxes)] == ["keypoint", "mask", "box"]
    with pytest.raises(WeightportError, match="needs masks"):
        settings_for(boxes, task="mask")


def test_keypoints_that_cannot_be_paired_are_not_mirrored(train):
    lopsided = Skeleton.named(["nose", "left_eye", "chin", "top", "tail"])

    flips = [
        settings_for(replace(train, skeleton=s)).flip
        for s in (train.skeleton, lopsided, Skeleton.numbered(5))
    ]

    assert flips == [True, False, False]


def test_a_detector_keeps_its_own_image_size(train):
    assert settings_for(train, tiny_detector(min_size=600)).image_size == 600


def test_a_batch_too_small_to_share_is_refused(train):
    with pytest.raises(WeightportError, match="cannot be shared"):
        settings_for(train, devices=2, accumulate=2, batch_size=3)


@pytest.mark.parametrize(
    "values",
    [{"steps": 0}, {"lr": float("nan")}, {"lr": -1}, {"seed": -1}, {"frozen_stages": -1}, {"task": "pose"}],
)
def test_senseless_values_are_refused_by_their_flag(values):
    with pytest.raises(WeightportError, match="--" + next(iter(values)).replace("_", "-")):
        check_values(values)


@pytest.mark.parametrize(
    ("body", "setting", "flag"),
    [("resnet", "drop_path", "--drop-path"), ("vgg", "layer_decay", "--layer-decay")],
)
def test_a_setting_that_the_body_cannot_use_is_refused_before_the_run_is_made(train, body, setting, flag):
    with pytest.raises(WeightportError, match=flag):
        settings_for(train, tiny_backbone(body), **{setting: 0.5})


def test_the_command_offers_the_choices_that_exist():
    offered = {option.name: tuple(option.type.choices) for option in command.params if option.name in CHOICES}

    assert offered == CHOICES


@pytest.mark.parametrize(
    ("capability", "expected"), [((9, 0), "bfloat16"), ((7, 5), "float16"), ((6, 1), "float32")]
)
def test_precision_follows_the_gpu_s_generation(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)

    assert choose_precision(torch.device("cuda"))[0] == expected
