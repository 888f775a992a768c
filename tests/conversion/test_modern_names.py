"""The names and shapes of ViT, Swin and ConvNeXt, against listings of what the real frameworks saved."""

import numpy as np
import pytest

from tests.support.listings import hollow, listing, open_arrays, planned, shapes_of, under
from weightport import WeightportError
from weightport.passes.buffers import window_index

# Each with its layout, its network, and the prefix that the layout writes before a bare body.
LISTINGS = {
    "original-dinov2_vits14": ("dinov2", "ViT-S/14", ""),
    "original-dinov2_vits14_reg": ("dinov2", "ViT-S/14 with registers", ""),
    "original-swin_t": ("swin", "Swin-T", ""),
    "original-convnext_t": ("convnext", "ConvNeXt-T", ""),
    "mmpretrain-vit_b": ("mmdet", "ViT-B/16", "backbone."),
    "mmpretrain-dinov2_s": ("mmdet", "ViT-S/14", "backbone."),
    "mmpretrain-convnext_t": ("mmdet", "ConvNeXt-T", "backbone."),
    "mmpretrain-convnextv2_t": ("mmdet", "ConvNeXt V2-T", "backbone."),
    "mmdet-swin_t": ("mmdet", "Swin-T", "backbone."),
    "mmdet-mask_rcnn_swin_t_fpn": ("mmdet", "Mask R-CNN, Swin-T FPN, 80 classes", ""),
    "mmdet-mask_rcnn_convnext_t_fpn": ("mmdet", "Mask R-CNN, ConvNeXt-T FPN, 80 classes", ""),
    "detectron2-swin_t": ("detectron2", "Swin-T", ""),
    "detectron2-vitdet_b": ("detectron2", "ViT-B/16", ""),
    "detectron2-mask_rcnn_vitdet_b": ("detectron2", "Mask R-CNN, ViT-B/16 simple pyramid, 80 classes", ""),
}


def arrays_of(name):
    return {key: window_index(7) if key.endswith("_index") else v for key, v in hollow(listing(name)).items()}


def alarms(opened):
    return [finding for finding in opened.findings if finding.severity != "note"]


@pytest.mark.parametrize("name", LISTINGS)
def test_a_real_model_is_read_whole_and_written_as_it_was(name):
    layout, architecture, prefix = LISTINGS[name]
    opened = open_arrays(arrays_of(name))
    assert (opened.layout, str(opened.checkpoint.architecture), alarms(opened)) == (layout, architecture, [])
    plan = planned(opened.checkpoint, layout)
    assert shapes_of(plan.tensors) == {prefix + key: shape for key, (shape, _) in listing(name).items()}
    assert all(difference.exact for difference in plan.differences)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("original-swin_t", "mmdet-swin_t"),
        ("original-swin_t", "detectron2-swin_t"),
        ("original-convnext_t", "mmpretrain-convnext_t"),
        ("original-dinov2_vits14", "mmpretrain-dinov2_s"),
        ("mmpretrain-dinov2_s", "original-dinov2_vits14"),
    ],
)
def test_a_classifiers_body_gets_all_the_keys_of_another_frameworks(source, target):
    layout, _, prefix = LISTINGS[target]
    written = shapes_of(planned(open_arrays(arrays_of(source)).checkpoint, layout).tensors)
    assert written == {prefix + key: shape for key, (shape, _) in listing(target).items()}


def test_vitdets_windows_and_heads_follow_from_its_tables():
    conventions = open_arrays(arrays_of("detectron2-vitdet_b")).checkpoint.conventions
    assert (conventions.attention_windows, conventions.attention_heads) == ((14, 14, 0) * 4, 12)


def test_dinov2s_training_file_is_read_across_its_chunks():
    def chunked(key):
        parts = key.split(".")
        return ".".join([parts[0], str(int(parts[1]) // 3), *parts[1:]]) if parts[0] == "blocks" else key

    opened = open_arrays(
        under("teacher.backbone.", {chunked(k): v for k, v in arrays_of("original-dinov2_vits14").items()})
    )
    assert (opened.layout, opened.checkpoint.architecture.body.depth, alarms(opened)) == ("dinov2", 12, [])


def test_clips_image_tower_is_taken_from_the_whole_model():
    arrays = arrays_of("mmpretrain-vit_b") | hollow(
        {f"pre_norm.{leaf}": ((768,), "f") for leaf in ("weight", "bias")}
    )
    tower = {key: t.load() for key, t in planned(open_arrays(arrays).checkpoint, "clip").tensors.items()}
    assert tower["class_embedding"].shape == (768,) and tower["positional_embedding"].shape == (197, 768)
    assert "conv1.bias" not in tower and "transformer.resblocks.11.attn.in_proj_weight" in tower
    text = {key: values for key, values in tower.items() if key.startswith(("transformer.", "positional"))}
    opened = open_arrays(text | under("visual.", tower))
    assert (opened.layout, opened.networks, alarms(opened)) == ("clip-whole", ("top",), [])
    assert opened.checkpoint.conventions.activation == "quick-gelu"


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("original-dinov2_vits14", "cls_token"),
        ("original-dinov2_vits14", "pos_embed"),
        ("original-dinov2_vits14", "blocks.11."),
        ("original-dinov2_vits14", "blocks.3.ls2.gamma"),
        ("original-dinov2_vits14", "blocks.3.attn.qkv.bias"),
        ("original-dinov2_vits14", "norm."),
        ("original-swin_t", "layers.2.blocks.5."),
        ("original-swin_t", "layers.1.blocks.0.attn.relative_position_bias_table"),
        ("original-convnext_t", "stages.1.1.gamma"),
        ("mmdet-mask_rcnn_swin_t_fpn", "backbone.norm0."),
        ("detectron2-mask_rcnn_vitdet_b", "backbone.simfp_2.1."),
    ],
)
def test_a_lost_tensor_is_named(name, lost):
    (finding,) = alarms(open_arrays(under("", arrays_of(name), without=lost)))
    assert finding.rule == "missing-tensors" and finding.where.startswith(lost)


def test_another_window_index_than_the_usual_is_not_passed_over():
    arrays = arrays_of("original-swin_t") | {
        "layers.1.blocks.0.attn.relative_position_index": window_index(7).T
    }
    (finding,) = alarms(open_arrays(arrays))
    assert (finding.rule, finding.where) == (
        "misshapen-tensors",
        "layers.1.blocks.0.attn.relative_position_index",
    )


def test_a_head_count_that_does_not_divide_the_width_is_refused():
    (finding,) = alarms(open_arrays(arrays_of("mmpretrain-vit_b"), conventions={"attention_heads": 7}))
    assert "cannot be cut into 7 heads" in finding.message and "attention_heads=N" in finding.remedy


def test_positions_of_an_image_that_is_not_square_are_refused():
    with pytest.raises(WeightportError, match="not those of a square image"):
        open_arrays(arrays_of("mmpretrain-vit_b") | {"pos_embed": np.ones((1, 193, 768), "f")})
