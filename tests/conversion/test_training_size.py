"""A detector's config trains on at the size at which it detects."""

from dataclasses import replace

import pytest
import yaml

from tests.support.recordings import Recording
from weightport.writing.saving import save_checkpoint


def config_text(recording, format, folder):
    checkpoint = Recording(recording).checkpoint(folder)
    sized = checkpoint.conventions.updated({"min_size": 160, "max_size": 300}, "flag")
    return (
        save_checkpoint(replace(checkpoint, conventions=sized), format, folder / "out.pkl")
        .outputs[1]
        .read_text()
    )


@pytest.mark.parametrize(
    ("format", "section", "sizes"),
    [
        ("detectron2-pkl", "INPUT", {"MIN_SIZE_TRAIN": [160], "MAX_SIZE_TRAIN": 300}),
        ("detectron-pkl", "TRAIN", {"SCALES": [160], "MAX_SIZE": 300}),
    ],
)
@pytest.mark.parametrize("recording", ["detectron2-mask-fpn", "detectron2-retinanet"])
def test_in_both_detectrons(recording, format, section, sizes, tmp_path):
    assert sizes.items() <= yaml.safe_load(config_text(recording, format, tmp_path))[section].items()


def test_in_tensorpack(tmp_path):
    text = config_text("detectron2-mask-fpn", "tensorpack-npz", tmp_path)
    assert "PREPROC.TRAIN_SHORT_EDGE_SIZE=[160,160]" in text.splitlines()
