from dataclasses import replace

import numpy as np
import pytest
import torch

import weightport
from tests.support.networks import tiny_backbone, tiny_detector
from tests.support.places import RESNET18, RESNET50
from tests.support.trained import folded, saved, trained_arrays
from weightport.diagnosis.against.comparison import compare
from weightport.diagnosis.calibration import generated_calibration
from weightport.model.conventions import INPUT_PRESETS
from weightport.model.modules import Affine
from weightport.model.tensors import Tensor
from weightport.reading.opening import open_checkpoint
from weightport.writing.saving import save_checkpoint

SOURCE = tiny_detector()


def edited(checkpoint, name, **changes):
    module = checkpoint.modules[name]
    tensors = {field: Tensor.of(change(getattr(module, field).load())) for field, change in changes.items()}
    return checkpoint.with_modules({name: replace(module, **tensors)})


def with_conventions(checkpoint, **values):
    return replace(checkpoint, conventions=checkpoint.conventions.updated(values, "flag"))


def without_statistics(checkpoint):
    return checkpoint.with_modules({name: Affine(n.weight, n.bias) for name, n in checkpoint.batch_norms()})


def exchanged(checkpoint, first, second):
    return checkpoint.with_modules({first: checkpoint.modules[second], second: checkpoint.modules[first]})


@pytest.fixture
def files(tmp_path):
    def written(ours, source=SOURCE):
        source = with_conventions(source, **vars(source.conventions.input))
        pairs = ("ours", ours), ("source", source)
        return [save_checkpoint(c, "safetensors", tmp_path / f"{n}.safetensors").outputs[0] for n, c in pairs]

    return written


@pytest.fixture
def compared(files):
    def comparison(*checkpoints):
        opened = map(open_checkpoint, files(*checkpoints))
        return compare(*opened, generated_calibration().squares, torch.device("cpu"))

    return comparison


def roll(values):
    return np.roll(values, 1, axis=0)


def flatten_channels_last(weight):
    return weight.reshape(16, 16, 49).swapaxes(1, 2).reshape(16, -1)


@pytest.mark.parametrize(
    ("ours", "first", "reason"),
    [
        (
            edited(SOURCE, "res3.0.conv2", weight=lambda w: w.swapaxes(2, 3)),
            "res3.0.conv2",
            "height and width",
        ),
        (edited(SOURCE, "stem", weight=lambda w: w[:, :, ::-1, ::-1]), "stem", "180 degrees"),
        (
            edited(SOURCE, "res4.0.conv1", weight=lambda w: w.swapaxes(0, 1)),
            "res4.0.conv1",
            "inputs and outputs",
        ),
        (
            edited(SOURCE, "res2.0.conv2", weight=lambda w: w.transpose(2, 3, 1, 0).reshape(w.shape)),
            "res2",
            "reshaped",
        ),
        (exchanged(SOURCE, "res3.0.conv1", "res3.0.conv3"), "res3.0.conv1", "kernels are swapped"),
        (exchanged(SOURCE, "res3.0.conv1.norm", "res4.0.conv1.norm"), "res3.0.conv1", "norms are swapped"),
        (edited(SOURCE, "res5.0.conv1.norm", mean=np.zeros_like), "res5.0.conv1", "mean was dropped"),
        (edited(SOURCE, "res5.0.conv1.norm", var=np.square), "res5.0.conv1", "not by its square root"),
        (with_conventions(SOURCE, norm_eps=0.01), "stem", "eps is 0.01"),
        (without_statistics(SOURCE), "stem", "statistics were dropped"),
        (edited(SOURCE, "stem", weight=lambda w: w[:, ::-1]), "stem", "channel order"),
        (with_conventions(SOURCE, std=(0.5, 0.5, 0.5)), "stem", "another scale"),
        (with_conventions(SOURCE, mean=(0, 0, 0)), "stem", "another scale or mean"),
        (with_conventions(SOURCE, stride_in="1x1"), "res3.0.conv1", "stride"),
        (edited(SOURCE, "box.fc1", weight=flatten_channels_last), "box.fc1", "flattened"),
        (edited(SOURCE, "box.scores", weight=roll, bias=roll), "box.scores", "background row"),
        (with_conventions(SOURCE, box_weights=(1, 1, 1, 1)), "box.deltas", "without rescaling"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_first_differing_layer_and_the_mistake_are_named(compared, ours, first, reason):
    (found,) = compared(ours).difference
    assert (found.rule, found.severity) == ("differs-from-source", "error")
    assert found.where.startswith(first)
    assert reason in found.message
    assert "the two agree" in found.evidence[-1]


def test_several_mistakes_in_one_layer_are_all_found(compared):
    stock = with_conventions(without_statistics(SOURCE), stride_in="1x1", **vars(INPUT_PRESETS["caffe"]))
    comparison = compared(stock)
    causes = {cause.rule: cause.remedy for cause in comparison.causes}
    assert set(causes) == {"lost-norm-statistics", "channel-order", "input-scale", "stride-placement"}
    assert "--input imagenet" in causes["input-scale"]
    assert comparison.is_settled


def test_noise_in_one_layer_is_passed_off_neither_as_a_mistake_nor_as_training(compared, rng):
    tuned = edited(SOURCE, "res4.0.conv2", weight=lambda w: w + rng.normal(0, 0.01, w.shape).astype(w.dtype))
    (found,) = compared(tuned).difference
    assert "Reason" not in found.message
    assert "close to the source's" in found.evidence[0]


def test_another_network_is_said_to_be_one(compared):
    (found,) = compared(tiny_backbone("vgg"), tiny_backbone()).difference
    assert "different networks" in found.message


@pytest.mark.parametrize("side", ["this file", "the source"])
def test_a_head_layer_that_one_side_lacks_is_named(compared, side):
    short = tiny_detector(heads=("keypoint",))
    long = short.with_modules({"keypoint.conv2": short.modules["keypoint.conv1"]})
    (found,) = compared(*((long, short) if side == "this file" else (short, long))).difference
    assert (found.severity, found.where) == ("error", "keypoint.conv2.weight")
    assert f"only in {side}" in found.message


def test_a_detector_with_another_neck_is_said_to_be_another_network(files, photos):
    ours, source = files(tiny_detector(neck="c4"))
    result = weightport.verify(ours, against=source, calib=photos, images=2)
    (found,) = (found for found in result.findings if found.rule == "differs-from-source")
    assert "different networks" in found.message
    assert result.detections is None


def test_rescaled_box_deltas_are_no_difference(compared):
    divisors = np.tile(np.float32([10, 10, 5, 5]), 3)
    ours = edited(SOURCE, "box.deltas", weight=lambda w: w / divisors[:, None], bias=lambda b: b / divisors)
    assert compared(with_conventions(ours, box_weights=(1, 1, 1, 1))).difference == ()


def test_detectors_that_compute_differently_get_their_agreement_measured(files, photos):
    ours, source = files(with_conventions(SOURCE, pooling="unaligned", boxes="inclusive"))
    same, other = (weightport.verify(path, against=source, calib=photos, images=2) for path in (source, ours))
    assert (same.detections.agreement.share, same.detections.agreement.mean_iou) == (1, pytest.approx(1))
    assert other.detections.agreement.mean_iou < 0.99
    (found,) = (found for found in other.findings if found.rule == "differs-from-source")
    assert found.severity != "error"
    assert "pooling is unaligned, where the source's is aligned" in found.items


def test_our_detectron_file_matches_its_source(tmp_path, photos):
    path = weightport.convert(RESNET50, "detectron-pkl", tmp_path / "r50.pkl").outputs[0]
    result = weightport.verify(path, against=RESNET50, calib=photos, images=2)
    assert result.findings == result.not_checked == ()
    assert result.errors["res5"] < 1e-4
    assert "matches its source" in result.verdict


def test_a_folded_pixel_mean_is_a_note(tmp_path, photos):
    path = weightport.convert(RESNET18, "detectron2-pkl", tmp_path / "r18.pkl", fold_input=True).outputs[0]
    result = weightport.verify(path, against=RESNET18, calib=photos, images=2)
    assert all(found.severity == "note" for found in result.findings)


def test_half_precision_is_a_note(verify):
    arrays = {k: v.astype(np.float16) if v.ndim else v for k, v in folded(trained_arrays()).items()}
    (found,) = verify(arrays, against=RESNET18).findings
    assert (found.severity, found.evidence) == ("note", ("Reason: the weights were rounded to float16.",))


def test_a_cause_found_both_ways_is_one_finding(verify):
    arrays = trained_arrays()
    (found,) = verify(arrays | {"conv1.weight": arrays["conv1.weight"][:, ::-1]}, against=RESNET18).findings
    assert [found.rule, *(c.rule for c in found.consequences)] == ["channel-order", "differs-from-source"]


def test_a_source_trained_on_another_input_than_its_default_is_measured(verify, tmp_path):
    arrays = trained_arrays()
    arrays["conv1.weight"] = arrays["conv1.weight"][:, ::-1] / 58  # as if trained by Caffe
    source = saved(arrays, tmp_path / "source.pth")
    right = verify(folded(arrays), against=source, input="caffe")
    assert [(found.rule, found.severity) for found in right.findings] == [("input-scale", "note")]


def test_a_wrong_input_that_folding_hides_is_found_in_the_source(verify, tmp_path):
    arrays = trained_arrays()
    arrays["conv1.weight"] = arrays["conv1.weight"] * 2.2  # as if trained on [-1, 1]
    (found,) = verify(folded(arrays), against=saved(arrays, tmp_path / "source.pth")).findings
    assert found.message.startswith("In the source")
    assert found.remedy == "Convert the source again, with --input minus-one-to-one"


def test_a_source_with_a_hole_is_refused(verify, tmp_path):
    broken = {key: value for key, value in trained_arrays().items() if key != "layer1.0.conv1.weight"}
    with pytest.raises(weightport.WeightportError, match="The source cannot be run"):
        verify(trained_arrays(), against=saved(broken, tmp_path / "source.pth"))


@pytest.mark.parametrize(
    ("ours", "source", "is_reported"),
    [((0, 0), (100, 9000), True), ((100, 9000), (100, 9000), False), ((100, 9000), (0, 0), False)],
)
def test_a_file_that_lost_its_sources_intensity_range_is_no_match(files, ours, source, is_reported):
    paths = files(*(with_conventions(tiny_backbone(), intensity_range=one) for one in (ours, source)))
    findings = weightport.verify(paths[0], against=paths[1], images=2).findings
    assert any("--set intensity_range=100,9000" in finding.remedy for finding in findings) == is_reported
