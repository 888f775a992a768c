"""RetinaNet and FCOS, from our files alone, in the real frameworks; and their configs, read by us."""

import os
import runpy
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import weightport
from tests.conversion.test_in_real_frameworks import EXTENSIONS, box_ap
from tests.conversion.test_one_stage import alarms, mmdet_fcos, of_torchvision, stock
from tests.support.frameworks import SCRIPTS
from tests.support.listings import hollow, open_arrays, planned
from tests.support.one_stage import found_by, torchvision_detector
from tests.support.peers import HOME, python_of, run_in
from tests.support.places import RESNET18, shared
from tests.support.recordings import FOLDER, PROBE, Recording, as_arrays, assert_same_detections, probe
from weightport.datasets.loading import evaluation_data
from weightport.detector.network import Detector
from weightport.detector.new_heads import with_heads
from weightport.detector.preprocessing import as_image
from weightport.reading.config_check import check_config
from weightport.reading.opening import open_checkpoint
from weightport.writing.saving import save_checkpoint

pytestmark = pytest.mark.peers


def detect_in(format, config, images):
    """Each framework does its own resizing. Every key must load."""
    if format == "torchvision-pth":
        model = runpy.run_path(str(config))["build_model"]()
        return [found_by(model, as_image(np.asarray(Image.open(path).convert("RGB")))) for path in images]
    peer, output = format.partition("-")[0], config.with_suffix(".npz")
    script, job = f"in_{peer}.py", "predict" if peer == "detectron2" else "detect"
    if "_target_:" in config.read_text():
        script, job = "in_detectron2_lazy.py", "detect"
    run_in(peer, SCRIPTS / script, config, output, job, *images, timeout=3000)
    found = np.load(output)
    assert (list(found["missing"]), list(found["unused"])) == ([], [])
    return [
        {name: found[f"{name}{n}"] for name in ("boxes", "scores", "classes")} for n in range(len(images))
    ]


@pytest.mark.parametrize(
    ("source", "format"),
    [
        ("detectron2-retinanet", "mmdet-pth"),
        ("mmdet-fcos", "mmdet-pth"),
        ("retinanet_resnet50_fpn", "detectron2-pkl"),
        ("retinanet_resnet50_fpn_v2", "mmdet-pth"),
        ("fcos_resnet50_fpn", "detectron2-pkl"),
        ("fcos_resnet50_fpn", "mmdet-pth"),
    ],
)
def test_the_target_computes_what_weightport_says_it_will(source, format, tmp_path):
    saved = Recording(source).save(tmp_path) if "-" in source else torchvision_detector(source).state_dict()
    checkpoint = open_checkpoint(saved, {"config": next((FOLDER / source).glob("config.*"), None)}).checkpoint
    checkpoint = replace(checkpoint, conventions=checkpoint.conventions.updated({"min_size": 192}))
    weights, config = save_checkpoint(checkpoint, format, tmp_path / f"out.{EXTENSIONS[format]}").outputs
    opened = open_checkpoint(weights)
    assert [*opened.findings, *check_config(opened)] == []
    ours = as_arrays(Detector(opened.checkpoint).detect([probe()])[0], opened.checkpoint.conventions)
    print(f"{source} as {format}: {assert_same_detections(ours, detect_in(format, config, [PROBE])[0])}")


@pytest.mark.parametrize("head", ["retinanet", "fcos"])
def test_the_yaml_that_a_lazy_config_saves_is_followed_to_the_last_option(head, tmp_path):
    name, config = f"COCO-Detection/{head}_R_50_FPN_1x.py", tmp_path / "config.yaml"
    run_in("detectron2", SCRIPTS / "in_detectron2_lazy.py", name, config, "save")
    arrays = stock("detectron2-pkl")
    if head == "fcos":
        source = open_arrays(of_torchvision("fcos_resnet50_fpn")).checkpoint
        tensors = planned(with_heads(source, classes=80).checkpoint, "detectron2-pkl").tensors
        arrays = hollow({key: (tensor.shape, "f") for key, tensor in tensors.items()})
    opened = open_arrays(arrays, config=config)
    assert [*opened.findings, *check_config(opened)] == []
    conventions = opened.checkpoint.conventions
    assert (conventions.detection_nms, conventions.stride_in) == (0.6 if head == "fcos" else 0.5, "1x1")


@pytest.mark.parametrize("head", ["retinanet", "fcos"])
def test_mmdetections_configs_for_a_resnet_50_are_followed_to_the_last_option(head):
    python_of("mmdet")
    paths = sorted(
        (HOME / "mmdet").glob(f"lib/python3.*/site-packages/mmdet/.mim/configs/{head}/{head}_r50*.py")
    )
    assert len(paths) > 5
    for path in (path for path in paths if "dcn" not in path.name):
        is_later = "normbbox" in path.name
        opened = open_arrays(mmdet_fcos(is_later) if head == "fcos" else stock("mmdet-pth"), config=path)
        rules = {finding.rule for finding in alarms((*opened.findings, *check_config(opened)))}
        assert rules == ({"class-count"} if head == "fcos" else set()), path  # the recording has 3 classes
        assert head != "fcos" or opened.checkpoint.conventions.distances == ("relu" if is_later else "exp")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("retinanet"), shared("data/bccd")
    weights = os.environ.get("WEIGHTPORT_BCCD_RETINANET")
    if not weights:
        settings = {"head": "retinanet", "steps": 300, "batch_size": 2, "image_size": 240}
        weights = weightport.finetune(RESNET18, data, output=folder / "run", **settings).last
    ours = weightport.evaluate(weights, data, split="test", output=folder / "test").metrics["box"]["AP"]
    return weights, evaluation_data(data, "test").dataset, ours


@pytest.mark.parametrize("format", EXTENSIONS)
def test_a_retinanet_that_we_trained_keeps_its_ap_where_the_framework_resizes(trained, format, tmp_path):
    weights, dataset, ours = trained
    result = weightport.convert(weights, format, tmp_path / f"bccd.{EXTENSIONS[format]}")
    assert {d.name for d in result.differences if not d.exact} <= {"resize", "size_rounding", "clipping"}
    found = detect_in(format, result.outputs[1], [image.path for image in dataset.images])
    theirs = box_ap(dataset, [one | {"boxes": one["boxes"] / 2} for one in found])  # which doubles them
    print(f"{format}: AP {theirs:.2f}, and {ours:.2f} here")
    assert ours > 40
    assert abs(ours - theirs) <= 1
