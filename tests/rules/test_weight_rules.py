import subprocess
import sys

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from tests.support.networks import tiny_detector
from tests.support.places import DETR, RESNET18, RESNET50
from tests.support.trained import folded, saved, trained_arrays, without_statistics
from weightport.model.tensors import Tensor
from weightport.reading.opening import open_checkpoint
from weightport.rules.classes import class_count
from weightport.rules.untrained import Texture
from weightport.rules.values import Extent, non_finite_weights
from weightport.rules.weights import as_warnings, check_weights


@pytest.fixture
def check(tmp_path):
    def checked(arrays, **reading):
        opened = open_checkpoint(saved(arrays, tmp_path / "net.pth"), reading)
        return check_weights(opened.checkpoint, opened.advice).findings

    return checked


def only(findings):
    assert len(findings) == 1, findings
    return findings[0]


@pytest.mark.parametrize("address", [RESNET18, RESNET50, DETR])
def test_healthy_weights_raise_nothing_despite_their_dead_channels(address):
    opened = open_checkpoint(address, only_backbone=True)
    checks = check_weights(opened.checkpoint, opened.advice)
    assert checks.findings == checks.not_checked == ()
    assert (checks.scale.verdict, checks.order.verdict) == ("imagenet", "RGB")


def test_folded_norms_are_healthy(check):
    assert check(folded(trained_arrays())) == ()


def test_a_variance_with_eps_subtracted_is_healthy(check):
    arrays = trained_arrays()
    arrays["layer1.0.bn1.running_var"] = arrays["layer1.0.bn1.running_var"] - np.float32(9e-6)
    assert arrays["layer1.0.bn1.running_var"].min() < 0
    assert check(arrays) == ()


def test_many_bad_tensors_give_one_finding_that_lists_them(check):
    arrays = trained_arrays()
    for key in "layer2.0.conv1.weight", "layer4.1.bn2.bias":
        arrays[key] = np.full_like(arrays[key], np.nan)
    found = only(check(arrays))
    assert (found.rule, found.where, len(found.items)) == ("non-finite-weights", "layer2.0.conv1.weight", 2)
    assert as_warnings([found]) == [found]


def test_infinity_in_half_precision_is_blamed_on_the_cast():
    found = only(list(non_finite_weights([Tensor.of(np.array([1, np.inf], np.float16), "var")])))
    assert "float16" in found.remedy


@given(st.lists(st.floats(width=32), max_size=20))
def test_the_extent_counts_what_numpy_counts(values):
    array = np.array(values, np.float32)
    extent = Extent.of(Tensor.of(array), array)
    assert (extent.nans, extent.infinities) == (np.isnan(array).sum(), np.isinf(array).sum())
    assert extent.peak == max((abs(v) for v in values if np.isfinite(v)), default=0)


def test_swapped_statistics_are_not_also_reported_as_negative_variance(check):
    arrays = trained_arrays()
    mean, var = "layer3.0.bn1.running_mean", "layer3.0.bn1.running_var"
    arrays[mean], arrays[var] = arrays[var], arrays[mean]
    found = only(check(arrays))
    assert (found.rule, found.where) == ("swapped-statistics", var)


def test_absent_statistics_are_one_finding(check):
    found = only(check(without_statistics(trained_arrays())))
    assert (found.rule, found.where) == ("lost-norm-statistics", "bn1.weight")
    assert only(as_warnings([found])).severity == "warning"


def test_one_reset_norm_among_measured_ones_is_named(check):
    arrays = trained_arrays()
    arrays["layer2.1.bn1.running_mean"] = np.zeros(128, np.float32)
    arrays["layer2.1.bn1.running_var"] = np.ones(128, np.float32)
    found = only(check(arrays))
    assert (found.rule, found.where) == ("lost-norm-statistics", "layer2.1.bn1.weight")


def test_folded_norms_in_the_frozen_first_stages_are_healthy(check):
    arrays = trained_arrays()
    frozen = {key: value for key, value in folded(arrays).items() if key.startswith(("bn1", "layer1"))}
    assert check(arrays | frozen) == ()


def test_a_large_variance_is_only_a_note(check):
    arrays = trained_arrays()
    arrays["layer2.1.bn1.running_var"] = arrays["layer2.1.bn1.running_var"] + np.float32(1e5)
    found = only(check(arrays))
    assert (found.rule, found.severity) == ("float16-overflow", "note")


def test_a_fresh_torchvision_network_is_untrained_and_nothing_else(check):
    torch.manual_seed(0)
    found = only(check({k: v.numpy() for k, v in torchvision.models.resnet18().state_dict().items()}))
    assert (found.rule, found.severity) == ("untrained-weights", "error")


@pytest.mark.parametrize("fill", [torch.nn.init.kaiming_uniform_, torch.nn.init.zeros_])
def test_one_layer_that_was_never_loaded_is_named(check, fill):
    torch.manual_seed(0)
    arrays = trained_arrays() | {"layer3.1.conv2.weight": fill(torch.empty(256, 256, 3, 3)).numpy()}
    found = only(check(arrays))
    assert (found.rule, found.severity, found.where) == (
        "untrained-weights",
        "error",
        "layer3.1.conv2.weight",
    )


@given(st.integers(16, 200), st.integers(27, 1500), st.integers(0, 1000))
def test_noise_of_any_shape_and_per_filter_scale_is_noise(filters, width, seed):
    rng = np.random.default_rng(seed)
    assert Texture.of(rng.standard_normal((filters, width)) * rng.lognormal(0, 2, (filters, 1))).is_noise


def test_class_count_translates_the_numbers_of_a_shape_error():
    detector = tiny_detector()
    found = only(list(class_count(detector, 17, "the dataset", ["cat", "zebra"])))
    assert found.message == "The head predicts 3 classes, but the dataset has 17."
    assert "16 and 72" in " ".join(found.evidence)
    assert "Only in the dataset: zebra" in found.evidence
    assert not list(class_count(detector, 3, "the dataset"))


def test_the_rules_do_not_import_torch():
    code = "import sys, weightport.rules.weights; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
