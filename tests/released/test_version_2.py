"""Files of format version 2, frozen as they were first written. Never write tests/data/version2 again."""

import numpy as np
import pytest
import torch

from tests.support.modern import our_outputs
from tests.support.places import DATA
from weightport.training.settings import read_yaml

FOLDER = DATA / "version2"


@pytest.mark.parametrize("body", ["vit", "swin", "convnext"])
def test_a_canonical_body_still_computes_what_its_source_did_in_timm_or_transformers(body):
    pixels = torch.arange(3 * 224 * 224.0).sin().reshape(1, 3, 224, 224)
    (last, _), opened = our_outputs(FOLDER / f"{body}.safetensors", pixels)
    assert opened.complete
    np.testing.assert_allclose(last[:, :8], np.load(FOLDER / "features.npz")[body], atol=1e-4)


def test_the_settings_of_a_run_still_read():
    _, settings = read_yaml(FOLDER / "args.yaml")
    assert (settings.body_lr, settings.drop_path, settings.checkpointing) == (0.4, 0.2, True)
    assert (settings.augment, settings.ema, settings.patience) == ("none", False, 0)


def test_version_3_of_a_runs_settings_still_reads():
    """Never write tests/data/version3 again either."""
    _, settings = read_yaml(DATA / "version3" / "args.yaml")
    assert (settings.presets, settings.ema, settings.patience) == (("scale", "overhead"), True, 2)
