"""Names and shapes, against listings of what the real frameworks saved."""

import pytest
import torchvision

from tests.support.listings import hollow, listing, open_arrays, planned, shapes_of, torch_shapes
from weightport import WeightportError

R50 = "ResNet-50 FPN, 80 classes"
LISTINGS = {
    "detectron-e2e_faster_rcnn_R-50-C4": "Faster R-CNN, ResNet-50 C4, 80 classes",
    "detectron-e2e_keypoint_rcnn_R-50-FPN": "Keypoint R-CNN, ResNet-50 FPN, 1 class",
    "detectron-e2e_mask_rcnn_R-50-FPN": f"Mask R-CNN, {R50}",
    "detectron-e2e_mask_rcnn_R-50-FPN_gn": "Mask R-CNN, ResNet-50 GroupNorm FPN, 80 classes",
    "detectron-e2e_mask_rcnn_X-101-32x8d-FPN": "Mask R-CNN, ResNeXt-101 32x8d FPN, 80 classes",
    "detectron2-cascade_mask_rcnn_R_50_FPN": f"Cascade Mask R-CNN, {R50}",
    "detectron2-faster_rcnn_R_50_C4": "Faster R-CNN, ResNet-50 C4, 80 classes",
    "detectron2-faster_rcnn_R_50_FPN": f"Faster R-CNN, {R50}",
    "detectron2-keypoint_rcnn_R_50_FPN": "Keypoint R-CNN, ResNet-50 FPN, 1 class",
    "detectron2-mask_rcnn_R_50_C4": "Mask R-CNN, ResNet-50 C4, 80 classes",
    "detectron2-mask_rcnn_R_50_FPN": f"Mask R-CNN, {R50}",
    "detectron2-mask_rcnn_R_50_FPN_gn": "Mask R-CNN, ResNet-50 GroupNorm FPN, 80 classes",
    "detectron2-mask_rcnn_X_101_32x8d_FPN": "Mask R-CNN, ResNeXt-101 32x8d FPN, 80 classes",
    "mmdet-faster_rcnn_r50_fpn": f"Faster R-CNN, {R50}",
    "mmdet-mask_rcnn_r50_caffe_fpn": f"Mask R-CNN, {R50}",
    "mmdet-mask_rcnn_r50_fpn": f"Mask R-CNN, {R50}",
    "tensorpack-mask_rcnn_R50_C4": "Mask R-CNN, ResNet-50 C4, 80 classes",
    "tensorpack-mask_rcnn_R50_FPN": f"Mask R-CNN, {R50}",
}
SAME_MODEL = [
    [name for name, model in LISTINGS.items() if model == shared]
    for shared in dict.fromkeys(LISTINGS.values())
]


def opened(name, **options):
    return open_arrays(hollow(listing(name)), **options)


@pytest.mark.parametrize(("name", "architecture"), LISTINGS.items())
def test_every_key_of_a_real_model_is_read(name, architecture):
    result = opened(name)
    assert (result.layout, str(result.checkpoint.architecture)) == (name.partition("-")[0], architecture)
    assert result.findings == ()


@pytest.mark.parametrize("same", SAME_MODEL, ids=lambda same: same[0])
def test_a_model_is_written_with_the_names_and_shapes_that_each_framework_saves(same):
    for source in same:
        checkpoint = opened(source).checkpoint
        for target in same:
            written = shapes_of(planned(checkpoint, target.partition("-")[0]).tensors)
            assert written == {key: shape for key, (shape, _) in listing(target).items()}, (source, target)


@pytest.mark.parametrize(
    "name", ["detectron-retinanet_R-50-FPN", "detectron2-retinanet_R_50_FPN", "mmdet-retinanet_r50_fpn"]
)
def test_a_retinanet_gives_up_its_backbone(name):
    backbone = opened(name, only_backbone=True)
    assert (str(backbone.checkpoint.architecture), backbone.findings) == ("ResNet-50", ())
    assert len(backbone.accounting.mapped) + len(backbone.accounting.dropped) == len(listing(name))


@pytest.mark.parametrize(
    ("model", "called"),
    [
        ("resnet18", "ResNet-18"),
        ("resnet34", "ResNet-34"),
        ("resnet101", "ResNet-101"),
        ("resnet152", "ResNet-152"),
        ("resnext50_32x4d", "ResNeXt-50 32x4d"),
        ("resnext101_64x4d", "ResNeXt-101 64x4d"),
        ("wide_resnet50_2", "wide ResNet-50-2"),
        ("vgg16", "VGG16"),
    ],
)
def test_torchvision_classifiers_are_recognised_and_written_back(model, called):
    shapes = torch_shapes(getattr(torchvision.models, model))
    result = open_arrays(hollow(shapes))
    assert (result.layout, str(result.checkpoint.architecture), result.findings) == (
        "torchvision",
        called,
        (),
    )
    assert shapes_of(planned(result.checkpoint, "torchvision-pth").tensors) == {
        k: s for k, (s, _) in shapes.items()
    }


def test_fpn_names_in_detectron_follow_the_depth():
    tensors = planned(opened("detectron2-mask_rcnn_X_101_32x8d_FPN").checkpoint, "detectron-pkl").tensors
    assert "fpn_inner_res4_22_sum_lateral_w" in tensors


def test_vgg16_gets_detectrons_names():
    checkpoint = open_arrays(hollow(torch_shapes(torchvision.models.vgg16))).checkpoint
    shapes = shapes_of(planned(checkpoint, "detectron-pkl").tensors)
    assert (shapes["conv1_1_w"], shapes["conv5_3_b"], shapes["fc6_w"]) == (
        (64, 3, 3, 3),
        (512,),
        (4096, 25088),
    )
    assert len(shapes) == 30


def test_torchvisions_old_spellings_read_as_the_new():
    build = torchvision.models.detection.maskrcnn_resnet50_fpn
    new = torch_shapes(lambda: build(weights=None, weights_backbone=None))
    old = {}
    for key, shape in new.items():
        for number in range(4):
            key = key.replace(f"_blocks.{number}.0.", f"_blocks.{number}.")
            key = key.replace(f"mask_head.{number}.0.", f"mask_head.mask_fcn{number + 1}.")
        old[key.replace("head.conv.0.0.", "head.conv.")] = shape
    assert len(set(old) - set(new)) == 26
    written = planned(open_arrays(hollow(old)).checkpoint, "torchvision-pth").tensors
    assert set(written) == set(new)


@pytest.mark.parametrize(
    ("model", "format", "reason"),
    [
        ("resnet18", "detectron-pkl", "basic blocks"),
        ("resnet34", "tensorpack-npz", "basic blocks"),
        ("resnext50_32x4d", "transformers-safetensors", "groups"),
        ("wide_resnet50_2", "mmdet-pth", "wide"),
        ("vgg16", "detectron2-pkl", "VGG"),
    ],
)
def test_what_a_target_cannot_build_is_refused_with_the_reason(model, format, reason):
    checkpoint = open_arrays(hollow(torch_shapes(getattr(torchvision.models, model)))).checkpoint
    with pytest.raises(WeightportError, match=reason) as refusal:
        planned(checkpoint, format)
    assert "--only backbone" not in refusal.value.remedy


@pytest.mark.parametrize(
    ("name", "format", "reason"),
    [
        ("detectron2-keypoint_rcnn_R_50_FPN", "mmdet-pth", "no keypoint head"),
        ("detectron2-mask_rcnn_R_50_C4", "torchvision-pth", "C4"),
        ("detectron2-mask_rcnn_R_50_FPN_gn", "tensorpack-npz", "head_order"),
        ("detectron2-mask_rcnn_R_50_FPN", "timm-safetensors", "--only backbone"),
    ],
)
def test_a_detector_that_a_target_lacks_is_refused(name, format, reason):
    with pytest.raises(WeightportError, match=reason):
        planned(opened(name).checkpoint, format)


@pytest.mark.parametrize(("model", "called"), [("seresnet50", "squeeze"), ("ecaresnet50t", "ECA")])
def test_timms_variants_are_refused_by_name(model, called, monkeypatch):
    import timm

    monkeypatch.setattr(
        "weightport.reading.timm_shapes.ShapeMatcher.fits", lambda _: []
    )  # as if timm lacked them
    with pytest.raises(WeightportError, match=called):
        open_arrays(hollow(torch_shapes(lambda: timm.create_model(model))))
