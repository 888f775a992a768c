import json

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import weightport
from tests.support.cli import rules_of, run, run_json
from tests.support.networks import tiny_backbone, tiny_detector
from tests.support.places import DETR, RESNET18, RESNET50, shared
from tests.support.runs import write_dataset
from tests.support.trained import folded, saved, trained_arrays, without_statistics
from weightport.detector.new_heads import with_heads
from weightport.writing.saving import save_checkpoint


def alarms(result):
    return [(found.rule, found.severity) for found in result.findings if found.severity != "note"]


def reset(arrays):
    """As Detectron2 holds a file that came without statistics."""
    blank = {key: np.zeros_like(value) for key, value in arrays.items() if key.endswith("running_mean")}
    return (
        arrays
        | blank
        | {k: np.full_like(v, 1 - 1e-5) for k, v in arrays.items() if k.endswith("running_var")}
    )


def vgg16_detector():
    detector = tiny_detector("vgg", "c4")
    return detector.with_modules({f"vgg{s}.2": detector.modules[f"vgg{s}.1"] for s in (3, 4, 5)})


def test_a_healthy_network_passes_on_built_in_images_and_says_so():
    result = run("verify", RESNET18, "--device", "cpu", "--strict")
    assert result.exit_code == 0
    assert result.stdout.startswith("No fault found")
    assert "built-in generated images" in result.stdout
    assert all(f"\n  {stage} " in result.stdout for stage in ("res2", "res5", "fpn", "rpn", "box"))


def test_stage_sizes_are_those_that_torchvision_computes(verify, photos):
    model = torchvision.models.resnet18().eval()
    model.load_state_dict({key: torch.tensor(value) for key, value in trained_arrays().items()})
    squares = [Image.open(path).resize((224, 224), Image.Resampling.BILINEAR) for path in photos.iterdir()]
    pixels = (torch.tensor(np.stack(squares)) / 255 - torch.tensor([0.485, 0.456, 0.406])) / 0.226
    with torch.no_grad():
        res3 = torch.nn.Sequential(*list(model.children())[:6])(pixels.permute(0, 3, 1, 2))
    stage = verify(trained_arrays(), images=4).stages[1]
    assert stage.rms == pytest.approx(res3.square().mean().sqrt().item(), rel=0.05)
    assert stage.zeros == pytest.approx((res3 == 0).float().mean().item(), abs=0.02)


def test_an_explosion_is_shown_under_lost_statistics_with_its_first_layer(tmp_path, photos):
    path = saved(reset(trained_arrays()), tmp_path / "my net.pth")
    status, report = run_json("verify", path, "--calib", photos, "--images", 2)
    cause, symptom = (found for found in report["findings"] if found["severity"] == "error")
    assert status == 1
    assert (cause["rule"], symptom["rule"]) == ("lost-norm-statistics", "exploding-activations")
    assert symptom["caused_by"] == cause["rule"]
    assert cause["where"] == report["first_bad_layer"] == "layer1.0.conv1.weight"
    assert f"weightport repair '{path}' --calib" in cause["remedy"]


def test_lost_statistics_that_shrink_the_features_are_found_too(verify):
    prefix = "model.backbone.conv_encoder.model."
    arrays = {k.removeprefix(prefix): v for k, v in trained_arrays(DETR).items() if k.startswith(prefix)}
    result = verify(reset(arrays), calib=None)
    assert alarms(result) == [("lost-norm-statistics", "error")]
    assert [found.rule for found in result.findings[0].consequences] == ["collapsed-activations"]
    assert 0.01 < result.stages[3].rms < 1  # no bound on the size would notice


def test_folded_norms_stored_without_statistics_are_healthy(verify):
    result = verify(without_statistics(folded(trained_arrays())))
    assert alarms(result) == []
    assert {skip.check for skip in result.not_checked} == {"input-scale", "statistics-mismatch"}


def test_one_huge_layer_among_folded_norms_is_not_blamed_on_lost_statistics(verify):
    arrays = folded(trained_arrays())
    arrays["layer3.0.bn2.weight"] = arrays["layer3.0.bn2.weight"] * 1e5
    result = verify(arrays)
    assert alarms(result) == [("exploding-activations", "error")]
    assert result.first_bad_layer == "layer3.0.conv2.weight"


def test_a_gross_scale_error_in_a_folded_file_is_confirmed_by_running(verify):
    result = verify(folded(trained_arrays()), input="raw")
    assert alarms(result) == [("input-scale", "error")]
    assert "--input imagenet" in result.findings[0].remedy


def test_stock_detectron2_settings_get_every_line_to_change_in_one_run(verify, tmp_path):
    config = tmp_path / "mine.yaml"
    config.write_text("MODEL:\n  META_ARCHITECTURE: GeneralizedRCNN\n  RESNETS:\n    STRIDE_IN_1X1: true\n")
    result = verify(trained_arrays(RESNET50), config=config)
    assert set(alarms(result)) == {(r, "error") for r in ("input-scale", "channel-order", "stride-placement")}
    remedies = "\n".join(found.remedy for found in result.findings)
    assert all(key in remedies for key in ("PIXEL_MEAN", "PIXEL_STD", "FORMAT", "STRIDE_IN_1X1"))


def test_statistics_frozen_during_tuning_accuse_neither_the_stride_nor_a_layer(photos):
    result = weightport.verify(DETR, calib=photos, images=2)
    assert alarms(result) == []
    assert "stride-placement" in {skip.check for skip in result.not_checked}


def test_two_swapped_kernels_are_named_without_the_source(verify):
    arrays, first, second = trained_arrays(), "layer2.0.conv2.weight", "layer2.1.conv2.weight"
    arrays[first], arrays[second] = arrays[second], arrays[first]
    result = verify(arrays)
    assert alarms(result) == [("statistics-mismatch", "error")]
    assert result.findings[0].where == first
    assert second in result.findings[0].message


def test_a_std_stored_as_the_variance_is_named(verify):
    arrays = trained_arrays()
    result = verify(arrays | {key: np.sqrt(value) for key, value in arrays.items() if "running_var" in key})
    assert alarms(result) == [("statistics-mismatch", "error")]
    assert "standard deviations" in result.findings[0].message


def test_a_nan_is_one_finding_and_stops_nothing(verify):
    result = verify(trained_arrays() | {"layer3.0.bn1.bias": np.full(256, np.nan, np.float32)})
    assert alarms(result) == [("non-finite-weights", "error")]
    assert result.first_bad_layer == "layer3.0.conv1.weight"


def test_microscope_images_are_a_note(verify):
    result = verify(trained_arrays(), calib=shared("data/bccd/JPEGImages"))
    assert [(found.rule, found.severity) for found in result.findings] == [("calibration-images", "note")]


def test_a_hole_is_an_error_and_the_run_is_shown_as_not_made(verify):
    arrays = trained_arrays()
    del arrays["layer2.1.conv1.weight"]
    result = verify(arrays)
    assert alarms(result) == [("missing-tensors", "error")]
    assert "activations" in {skip.check for skip in result.not_checked}


@pytest.mark.parametrize(
    ("checkpoint", "stages"),
    [
        (tiny_backbone(norm="group"), ["res5", "fpn", "rpn", "box"]),
        (tiny_backbone("preact"), ["res4", "res5", "rpn", "box"]),
        (vgg16_detector(), ["vgg4", "vgg5", "rpn", "box"]),
        (tiny_detector(neck="c4", heads=("mask",)), ["res5", "rpn", "box", "mask"]),
        (tiny_detector(heads=("mask", "keypoint")), ["rpn", "box", "mask", "keypoint"]),
    ],
)
def test_every_kind_of_network_is_run_to_its_last_head(tmp_path, photos, checkpoint, stages):
    path = save_checkpoint(checkpoint, "safetensors", tmp_path / "net.safetensors").outputs[0]
    result = weightport.verify(path, calib=photos, images=2, against=path, image_size=64)
    assert [stage.name for stage in result.stages][-4:] == stages
    assert set(result.errors.values()) == {0}


def test_a_mesh_head_that_cannot_be_run_does_not_stop_the_rest(tmp_path, photos):
    from_a_sphere = with_heads(tiny_detector(), classes=3, heads=("mesh",)).checkpoint
    path = save_checkpoint(from_a_sphere, "safetensors", tmp_path / "net.safetensors").outputs[0]
    assert weightport.verify(path, calib=photos, images=2).stages[-1].name == "box"


def test_data_adds_the_first_losses_beside_their_expected_values(tmp_path):
    data = write_dataset(tmp_path / "data")
    status, report = run_json("verify", RESNET18, "--data", data, "--images", 2, "--image-size", 96)
    step = report["first_step"]
    assert (status, rules_of(report, "error")) == (0, set())
    assert step["expected"]["class"] == pytest.approx(np.log(4))
    assert step["losses"]["rpn_score"] == pytest.approx(0.69, rel=0.3)
    assert step["proposals"] > 100


def test_a_fault_of_the_dataset_is_shown_and_not_blamed_on_the_weights(verify, tmp_path):
    data = write_dataset(tmp_path / "data")
    document = json.loads((data / "train.json").read_text())
    document["annotations"][0] |= {"bbox": [5, 5, 0, 0], "segmentation": [], "keypoints": [0] * 15}
    (data / "train.json").write_text(json.dumps(document))
    result = verify(trained_arrays(), data=data, image_size=64)
    assert ("degenerate-box", "warning") in alarms(result)
    assert result.verdict.startswith("No fault found")
    assert "The dataset has faults" in result.verdict


def test_the_huge_first_loss_is_shown_under_its_cause(verify, tmp_path):
    result = verify(reset(trained_arrays()), data=write_dataset(tmp_path / "data"), image_size=96)
    assert alarms(result) == [("lost-norm-statistics", "error")]
    assert "initial-loss" in [found.rule for found in result.findings[0].consequences]
    assert result.first_step.losses["rpn_score"] > 1e9


def test_a_head_of_other_classes_than_the_dataset_gives_class_count(tmp_path):
    path = save_checkpoint(tiny_detector(), "safetensors", tmp_path / "net.safetensors").outputs[0]
    data = write_dataset(tmp_path / "data", classes={"cat": 1, "dog": 2})
    status, report = run_json("verify", path, "--data", data, "--images", 2)
    (found,) = (found for found in report["findings"] if found["rule"] == "class-count")
    assert (status, found["severity"]) == (1, "error")
    assert "3 classes" in found["message"]
    assert "Only in the head: bird" in found["evidence"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_finds_the_same(verify):
    assert alarms(verify(folded(trained_arrays()), against=RESNET18, device="cuda")) == []
    assert alarms(verify(reset(trained_arrays()), device="cuda")) == [("lost-norm-statistics", "error")]
