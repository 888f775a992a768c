"""Whole detectors on Swin and ViT compute what MMDetection and Detectron2's main branch did."""

import pytest
import torch

import weightport
from tests.support.recordings import (
    FOLDER,
    Recording,
    as_arrays,
    assert_same_detections,
    probe,
    relative_error,
)
from weightport.detector.network import Detector
from weightport.reading.config_check import check_config
from weightport.reading.opening import open_checkpoint

CONFIGS = {
    "mmdet-mask-swin-t": "config.py",
    "detectron2-mask-vitdet": "config.yaml",
    "detectron2-mask-swin": "config.yaml",
}


@torch.no_grad()
def assert_computes_the_recording(opened, recording):
    assert [finding for finding in opened.findings if finding.severity != "note"] == []
    recorded, detector = recording.outputs, Detector(opened.checkpoint, fast=True)
    stages = detector.stages(detector.prepare([probe()], "native").pixels)
    maps = dict(
        zip(("res2", "res3", "res4", "res5"), detector.body_part.features(stages).values(), strict=True)
    )
    maps |= (levels := detector.levels(stages))
    errors = [relative_error(maps[key][0, :4], recorded[key]) for key in maps if key in recorded]
    errors += [
        relative_error(detector.rpn(levels).deltas[n - 2][0], recorded[f"rpn_deltas{n}"]) for n in (4, 5, 6)
    ]
    assert len(errors) >= 8 and max(errors) <= 1e-4
    measured = assert_same_detections(
        as_arrays(detector.detect([probe()])[0], detector.conventions), recorded
    )
    print(f"{recording.name}: features {max(errors):.1e}, {measured}")


@pytest.mark.parametrize("name", CONFIGS)
def test_a_detector_matches_its_recording_and_again_from_the_config_that_we_write(name, tmp_path):
    recording, config = Recording(name), FOLDER / name / CONFIGS[name]
    path = recording.save(tmp_path)
    opened = open_checkpoint(path, {"config": config})
    assert check_config(opened) == []
    assert_computes_the_recording(opened, recording)

    # weightport's own record goes, so that only the framework's keys speak.
    weights, written = weightport.convert(
        path, opened.format, tmp_path / f"again{path.suffix}", config=config
    ).outputs
    (bare := tmp_path / f"bare{written.suffix}").write_text(written.read_text().partition("# weightport:")[0])
    again = open_checkpoint(path, {"config": bare})
    assert check_config(again) == [] and again.checkpoint.conventions == opened.checkpoint.conventions
    assert_computes_the_recording(open_checkpoint(weights), recording)


def test_a_swin_detector_goes_from_mmdetection_to_detectron2(tmp_path):
    recording = Recording("mmdet-mask-swin-t")
    config = FOLDER / recording.name / "config.py"
    converted = weightport.convert(
        recording.save(tmp_path), "detectron2-pkl", tmp_path / "d2.pkl", config=config
    )
    assert_computes_the_recording(open_checkpoint(converted.outputs[0]), recording)


@pytest.mark.parametrize(
    ("name", "old", "new", "rule"),
    [
        ("mmdet-mask-swin-t", "qk_scale=None", "qk_scale=0.5", "unread-options"),
        ("mmdet-mask-swin-t", "window_size=7", "window_size=12", "config-mismatch"),
        ("detectron2-mask-vitdet", "use_rel_pos: true", "use_rel_pos: false", "config-mismatch"),
        (
            "detectron2-mask-vitdet",
            "use_rel_pos: true",
            "use_rel_pos: true\n      use_abs_pos: false",
            "unread-options",
        ),
    ],
)
def test_an_option_of_the_body_that_is_not_followed_is_reported(name, old, new, rule, tmp_path):
    text = (FOLDER / name / CONFIGS[name]).read_text()
    assert old in text
    (config := tmp_path / f"edited-{CONFIGS[name]}").write_text(text.replace(old, new))
    findings = weightport.inspect(Recording(name).save(tmp_path), config=config).findings
    assert {found.rule for found in findings} & {"unread-options", "config-mismatch"} == {rule}
