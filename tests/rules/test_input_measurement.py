from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from tests.support.places import RESNET18, shared
from weightport.containers.reading import read_tensors
from weightport.diagnosis.generated import generated_image
from weightport.model.conventions import INPUT_PRESETS
from weightport.model.modules import Affine, Conv
from weightport.model.tensors import Tensor
from weightport.reading.opening import open_checkpoint
from weightport.rules.channel_order import first_kernel, measure_channel_order
from weightport.rules.patches import PatchStatistics
from weightport.rules.weights import check_weights


@pytest.fixture(scope="module")
def opened():
    return open_checkpoint(RESNET18)


@pytest.fixture(scope="module")
def pictures():
    return np.stack([np.asarray(generated_image(seed).resize((224, 224))) for seed in range(200, 208)])


def trained_on(checkpoint, pictures, convention):
    """With the stem statistics that torch measures on these pictures."""
    kernel = checkpoint.modules["stem"].weight.load()
    if convention.order == "BGR":
        pictures, kernel = pictures[..., ::-1], kernel[:, ::-1]
    pixels = torch.tensor((pictures - np.array(convention.pixel_mean)) / convention.pixel_std).float()
    response = F.conv2d(pixels.permute(0, 3, 1, 2), torch.tensor(kernel.copy()), stride=2, padding=3)
    var, mean = (Tensor.of(x.numpy(), "bn1") for x in torch.var_mean(response, (0, 2, 3)))
    norm = replace(checkpoint.modules["stem.norm"], mean=mean, var=var)
    return checkpoint.with_modules({"stem": Conv(Tensor.of(kernel, "conv1.weight")), "stem.norm": norm})


def given(checkpoint, preset):
    return replace(checkpoint, conventions=checkpoint.conventions.with_input(INPUT_PRESETS[preset]))


def test_patch_statistics_predict_what_a_convolution_gives(pictures, rng):
    kernel = rng.standard_normal((6, 3, 5, 5))
    kernel[:3] -= kernel[:3].mean(axis=(2, 3), keepdims=True)  # edge filters are the hard case
    pixels = torch.tensor(pictures).permute(0, 3, 1, 2).double()
    mirrored = torch.cat([pixels, pixels.flip(2), pixels.flip(3), pixels.flip(2, 3)])
    expected = F.conv2d(mirrored, torch.tensor(kernel)).var((0, 2, 3))
    np.testing.assert_allclose(PatchStatistics.of(pictures, "").variance_of(kernel), expected, rtol=0.03)


@pytest.mark.parametrize("preset", INPUT_PRESETS)
def test_each_preset_is_read_off_the_statistics(opened, pictures, preset):
    checkpoint = trained_on(opened.checkpoint, pictures, INPUT_PRESETS[preset])
    for assumed in INPUT_PRESETS:
        checks = check_weights(given(checkpoint, assumed), opened.advice)
        assert (checks.scale.verdict, checks.expected) == (preset, INPUT_PRESETS[preset])
        remedies = {finding.remedy for finding in checks.findings if finding.severity != "note"}
        assert remedies == ({f"Tell weightport: --input {preset}"} if assumed != preset else set())


def test_low_contrast_training_is_no_error_and_the_users_images_clear_it(opened, pictures):
    hazy = 114 + (pictures - 114.0) * 0.44
    checkpoint = trained_on(opened.checkpoint, hazy, INPUT_PRESETS["imagenet"])
    assert [f.severity for f in check_weights(checkpoint, opened.advice).findings] in ([], ["warning"])
    assert check_weights(checkpoint, opened.advice, PatchStatistics.of(hazy, "your images")).findings == ()


def test_the_users_images_confirm_a_smaller_scale(opened, pictures):
    checkpoint = trained_on(opened.checkpoint, pictures, INPUT_PRESETS["minus-one-to-one"])
    (found,) = check_weights(checkpoint, opened.advice, PatchStatistics.of(pictures, "your images")).findings
    assert (found.rule, found.severity) == ("input-scale", "error")


def test_statistics_of_noise_give_cannot_tell(opened, rng):
    checkpoint = trained_on(opened.checkpoint, rng.uniform(0, 255, (2, 64, 64, 3)), INPUT_PRESETS["imagenet"])
    checks = check_weights(checkpoint, opened.advice)
    assert (checks.findings, checks.scale.confidence) == ((), "cannot tell")
    assert [skip.check for skip in checks.not_checked] == ["input-scale"]


def test_a_folded_norm_shows_a_gross_error_and_admits_missing_a_small_one(opened):
    norm = opened.checkpoint.modules["stem.norm"]
    scale = norm.weight.load() / np.sqrt(norm.var.load() + 1e-5)
    checkpoint = opened.checkpoint.with_modules({"stem.norm": Affine(Tensor.of(scale), norm.bias)})
    (found,) = check_weights(given(checkpoint, "raw"), opened.advice).findings
    assert "times too large" in found.message
    assert found.remedy == "Tell weightport: --input imagenet"
    assert check_weights(given(checkpoint, "minus-one-to-one"), opened.advice).scale.verdict is None


def test_channel_order_follows_a_flip_and_ignores_the_scale_of_filters(opened, rng):
    kernel = opened.checkpoint.modules["stem"].weight.load() * rng.lognormal(0, 0.5, (64, 1, 1, 1))
    assert str(measure_channel_order(kernel)).startswith("RGB (confident)")
    assert str(measure_channel_order(kernel[:, ::-1])).startswith("BGR (confident)")


def test_grey_random_and_empty_filters_give_cannot_tell(opened, rng):
    grey = opened.checkpoint.modules["stem"].weight.load().mean(axis=1, keepdims=True).repeat(3, axis=1)
    noise = [rng.standard_normal((16, 3, 3, 3)) for _ in range(200)]
    for kernel in grey, np.zeros((64, 3, 7, 7)), np.ones((64, 1, 7, 7)), *noise:
        assert measure_channel_order(kernel).verdict is None


@pytest.mark.parametrize(
    ("pattern", "order"),
    [
        ("torch_legacy_resnet20/**/*.th", "RGB"),
        ("torch_pth_tar_distiller/**/*.tar", "RGB"),
        ("lightning_resnet/**/*.ckpt", "RGB"),
        ("torch_zip_fastestdet/**/*.pth", "BGR"),  # these two were trained through OpenCV
        ("mxnet_lffd/**/*.params", "BGR"),
    ],
)
def test_channel_order_of_other_peoples_networks(pattern, order):
    tensors = read_tensors(next(shared("data/checkpoints").glob(pattern))).tensors
    assert measure_channel_order(first_kernel(tensors).load()).verdict == order


def test_the_first_kernel_is_found_with_its_channels_last(rng):
    stored = rng.standard_normal((3, 3, 3, 32))
    kernel = first_kernel({"bias": Tensor.of(np.zeros(32)), "kernel": Tensor.of(stored)})
    np.testing.assert_array_equal(kernel.load()[5, 2], stored[:, :, 2, 5])
