"""The real frameworks load what convert wrote, with no hand edit."""

import json
import os
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import weightport
from tests.support.frameworks import SCRIPTS, detect_in, run_config
from tests.support.peers import HOME, python_of, run_in
from tests.support.places import RESNET18, RESNET50, shared
from tests.support.recordings import (
    PROBE,
    Recording,
    as_arrays,
    assert_same_detections,
    probe,
    relative_error,
)
from tests.support.resnets import IMAGENET, calibrated, calibrated_timm, picture, pretrained, res5
from weightport.datasets.ground_truth import ground_truth
from weightport.datasets.loading import evaluation_data
from weightport.detector.network import Detector
from weightport.detector.preprocessing import as_image
from weightport.reading.opening import open_checkpoint
from weightport.writing.saving import save_checkpoint

pytestmark = pytest.mark.peers
EXTENSIONS = {"detectron2-pkl": "pkl", "mmdet-pth": "pth", "torchvision-pth": "pth"}


def features_in(format, source, folder, **options):
    image = folder / "image.png"
    Image.fromarray((picture()[0] * 255).round().byte().permute(1, 2, 0).numpy()).save(image)
    config = weightport.convert(source, format, folder / f"model.{EXTENSIONS[format]}", **options).outputs[1]
    results = run_config(format.partition("-")[0], config, "features", [image])
    in_body = [
        key
        for key in results["missing"]
        if "bottom_up" in key or key.startswith(("backbone.l", "backbone.c", "backbone.s"))
    ]
    assert (in_body, list(results["unused"])) == ([], [])
    return results["res5"]


@pytest.mark.parametrize(
    ("format", "source", "depth", "options"),
    [
        ("detectron2-pkl", RESNET50, 50, {}),
        ("detectron2-pkl", RESNET50, 50, {"fold_input": True}),
        ("detectron2-pkl", RESNET18, 18, {}),
        ("mmdet-pth", RESNET50, 50, {}),
    ],
)
def test_a_backbone_gives_torchvisions_res5(format, source, depth, options, tmp_path, record_property):
    error = relative_error(features_in(format, source, tmp_path, **options), res5(pretrained(depth)))
    record_property("relative error", error)
    assert error < 1e-4


@pytest.mark.parametrize("format", ["detectron2-pkl", "mmdet-pth"])
def test_a_group_norm_resnext_on_another_input_gives_torchvisions_res5(format, tmp_path):
    torch.manual_seed(0)
    model = calibrated(
        torchvision.models.resnext50_32x4d(norm_layer=lambda width: torch.nn.GroupNorm(32, width))
    )
    torch.save(model.state_dict(), tmp_path / "in.pth")
    features = features_in(format, tmp_path / "in.pth", tmp_path, input="minus-one-to-one")
    assert relative_error(features, res5(model, (0.5,) * 3, (0.5,) * 3)) < 1e-4


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("resnet50d", {}),
        ("resnet50c", {}),
        ("resnet18d", {}),
        ("resnext50d_32x4d", {}),
        ("resnet50s", {}),
        ("resnet50d", {"norm_layer": "groupnorm"}),
    ],
)
@torch.no_grad()
def test_resnet_c_and_d_give_timms_res5_in_mmdetection(name, arguments, tmp_path):
    model = calibrated_timm(name, **arguments)
    torch.save(model.state_dict(), tmp_path / "in.pth")
    expected = model.forward_features(torchvision.transforms.functional.normalize(picture(), *IMAGENET))
    error = relative_error(features_in("mmdet-pth", tmp_path / "in.pth", tmp_path), expected)
    print(f"{name}: res5 {error:.1e}")
    assert error < 1e-4


def test_python_2_with_numpy_1_16_loads_our_detectron_pickle(tmp_path):
    path = weightport.convert(RESNET50, "detectron-pkl", tmp_path / "r50.pkl").outputs[0]
    loaded = json.loads(run_in("python2", SCRIPTS / "in_python2.py", path))
    blobs = pickle.loads(path.read_bytes())["blobs"]
    assert loaded["numpy"].startswith("1.16")
    assert loaded["sums"] == pytest.approx(
        {name: blob.astype("float64").sum() for name, blob in blobs.items()}
    )


@pytest.mark.parametrize(
    ("peer", "config", "keys", "expected"),
    [
        (
            "detectron2",
            "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
            "detectron2-mask_rcnn_R_50_FPN",
            set(),
        ),
        (
            "detectron2",
            "COCO-InstanceSegmentation/mask_rcnn_R_50_C4_1x.yaml",
            "detectron2-mask_rcnn_R_50_C4",
            set(),
        ),
        (
            "detectron2",
            "COCO-Keypoints/keypoint_rcnn_R_50_FPN_1x.yaml",
            "detectron2-keypoint_rcnn_R_50_FPN",
            set(),
        ),
        ("detectron2", "Misc/mask_rcnn_R_50_FPN_3x_gn.yaml", "detectron2-mask_rcnn_R_50_FPN_gn", set()),
        (
            "detectron2",
            "COCO-Detection/faster_rcnn_R_101_FPN_3x.yaml",
            "detectron2-faster_rcnn_R_50_FPN",
            {"config-mismatch"},
        ),
        ("mmdet", "mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", "mmdet-mask_rcnn_r50_fpn", set()),
        ("mmdet", "mask_rcnn/mask-rcnn_r50-caffe_fpn_1x_coco.py", "mmdet-mask_rcnn_r50_caffe_fpn", set()),
        (
            "mmdet",
            "faster_rcnn/faster-rcnn_x101-32x4d_fpn_1x_coco.py",
            "mmdet-faster_rcnn_r50_fpn",
            {"config-mismatch"},
        ),
    ],
)
def test_the_frameworks_stock_configs_fit_their_own_models_and_no_other(peer, config, keys, expected):
    from tests.support.listings import hollow, listing, open_arrays
    from weightport.reading.config_check import check_config

    python_of(peer)
    path = next((HOME / peer).glob(f"lib/python3.*/site-packages/{peer}/*/configs/{config}"))
    opened = open_arrays(hollow(listing(keys)), config=path)
    assert {finding.rule for finding in (*opened.findings, *check_config(opened))} == expected
    has_msra_weights = "caffe" in config or (peer == "detectron2" and "_gn" not in config)
    assert opened.checkpoint.conventions.stride_in == ("1x1" if has_msra_weights else "3x3")


@pytest.mark.parametrize(
    ("recording", "format"),
    [
        ("detectron2-mask-fpn", "mmdet-pth"),
        ("detectron2-mask-c4", "mmdet-pth"),
        ("detectron-keypoint-fpn", "detectron2-pkl"),
        ("detectron-mask-fpn", "detectron2-pkl"),
        ("tensorpack-mask-c4", "detectron2-pkl"),
    ],
)
def test_the_target_computes_what_weightport_says_it_will(recording, format, tmp_path):
    """Our detector, under the conventions of the converted file, against the real target."""
    checkpoint = Recording(recording).checkpoint(tmp_path)
    limits = {"min_size": 192, "proposals_after_nms": 50}
    checkpoint = replace(checkpoint, conventions=checkpoint.conventions.updated(limits))
    weights, config = save_checkpoint(checkpoint, format, tmp_path / f"out.{EXTENSIONS[format]}").outputs
    converted = open_checkpoint(weights).checkpoint
    ours = as_arrays(Detector(converted).detect([probe()])[0], converted.conventions)
    assert_same_detections(ours, detect_in(format, config, [PROBE])[0])


def test_a_c4_model_is_padded_as_mmdetection_pads_it(tmp_path):
    checkpoint = Recording("detectron2-mask-c4").checkpoint(tmp_path)
    limits = {
        "min_size": 192,
        "proposals_after_nms": 50,
        "pad_to": 80,
    }  # the probe's sides are multiples of 32
    checkpoint = replace(checkpoint, conventions=checkpoint.conventions.updated(limits))
    weights, config = save_checkpoint(checkpoint, "mmdet-pth", tmp_path / "out.pth").outputs
    converted = open_checkpoint(weights).checkpoint
    unpadded = replace(converted, conventions=converted.conventions.updated({"pad_to": 1}))
    ours, wrong = (as_arrays(Detector(c).detect([probe()])[0], c.conventions) for c in (converted, unpadded))
    theirs = detect_in("mmdet-pth", config, [PROBE])[0]
    assert_same_detections(ours, theirs)
    with pytest.raises(AssertionError):
        assert_same_detections(wrong, theirs)


@pytest.fixture(scope="module")
def bccd(tmp_path_factory):
    """A detector fine-tuned on BCCD, and the test images at its training size, which nothing resizes."""
    folder, data = tmp_path_factory.mktemp("bccd"), shared("data/bccd")
    weights = os.environ.get("WEIGHTPORT_BCCD_DETECTOR")
    if not weights:
        weightport.finetune(RESNET18, data, output=folder / "run", steps=300, batch_size=2, image_size=240)
        weights = folder / "run" / "weights" / "best.safetensors"
    dataset = evaluation_data(data, "test").dataset
    images = [folder / f"{number}.png" for number in range(len(dataset.images))]
    for image, path in zip(dataset.images, images, strict=True):
        image.open().reduce(2).save(path)
    checkpoint = open_checkpoint(weights).checkpoint
    detector = Detector(checkpoint, fast=True)
    found = (detector.detect([as_image(np.array(Image.open(path)))], "native")[0] for path in images)
    return (
        weights,
        dataset,
        images,
        box_ap(dataset, [as_arrays(one, checkpoint.conventions) for one in found]),
    )


def box_ap(dataset, detections):
    from pycocotools.cocoeval import COCOeval

    results = [
        {
            "image_id": number,
            "category_id": int(label) + 1,
            "score": float(score),
            "bbox": [*2 * box[:2], *2 * (box[2:] - box[:2])],
        }
        for number, found in enumerate(detections, 1)
        for box, score, label in zip(found["boxes"], found["scores"], found["classes"], strict=True)
    ]
    truth = ground_truth(dataset)
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return 100 * scorer.stats[0]


@pytest.mark.parametrize("format", EXTENSIONS)
def test_a_detector_that_we_trained_keeps_its_ap_in_the_real_framework(
    bccd, format, tmp_path, record_property
):
    weights, dataset, images, ours = bccd
    result = weightport.convert(weights, format, tmp_path / f"bccd.{EXTENSIONS[format]}")
    assert {d.name for d in result.differences if not d.exact} <= {"resize", "size_rounding"}
    theirs = box_ap(dataset, detect_in(format, result.outputs[1], images))
    record_property("AP here and there", (ours, theirs))
    assert ours > 40
    assert abs(ours - theirs) <= 0.1
