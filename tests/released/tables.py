"""Mapping tables of version 1, as users write them."""

# Each built-in table that a user's may name, and a stored network that its framework can build.
BASES = {
    "canonical": "c4",
    "detectron": "vgg-faster",
    "detectron2": "mask",
    "detectron2-resnet": "resnet",
    "gluon": "stock-resnet18",
    "gluon-v2": "preact",
    "keras": "vgg",
    "keras-old": "resnet",
    "meshrcnn": "mesh",
    "mmdet": "stock-resnet18",
    "mxnet-symbol": "resnet",
    "mxrcnn": "vgg-faster",
    "onnx": "resnet",
    "pytorch": "resnet",
    "sequential": "resnet",
    "slim": "resnet",
    "tensorpack": "stock-mask",
    "timm": "stock-resnet18",
    "torchvision": "vgg",
    "torchvision-resnet": "resnet",
    "transformers": "stock-resnet18",
}
# A table that includes another takes only its rows, and so holds networks of any width.
INCLUDED = BASES | {
    "detectron": "c4",
    "detectron2": "c4",
    "gluon": "resnet",
    "keras": "resnet",
    "mmdet": "box",
    "tensorpack": "c4",
    "timm": "resnet",
    "torchvision": "box",
    "transformers": "resnet",
}
del INCLUDED["pytorch"]  # which has no rows
# Tables that are only parts of others, and what completes each.
_LEAVES = """\
leaves:
  conv: {weight: .w, bias: .b}
  batchnorm: {weight: .gamma, bias: .beta, mean: .mean, var: .var}
  affine: {weight: .scale, bias: .shift}
  groupnorm: {weight: .gn_gamma, bias: .gn_beta}
"""
_CLASSIFIER = "modules: {classifier: top}\n"
_GROUP_NORMS = "settings: {norm_groups: GROUPS, head_order: HEAD_ORDER}\n"
_SETTINGS = """order mean std stride_in padding norm_eps norm_groups min_size max_size resize size_rounding
boxes box_weights delta_cap anchor_sizes anchor_ratios anchor_rounding anchor_offset anchor_stride
proposals_before_nms proposals_after_nms proposal_nms proposal_min_size pooling pooling_samples head_order
detection_nms max_detections mask_pasting keypoint_upsampling"""
_COMPLETIONS = {
    "detectron2-resnet": _LEAVES + _CLASSIFIER,
    "torchvision-resnet": _LEAVES + _CLASSIFIER,
    "pytorch": "include: {torchvision-resnet: trunk.}\n" + _CLASSIFIER,
}
# Holds any network unchanged: with a setting for each of these, nothing is folded or refused.
_AS_READ = f"""\
version: 1
include: {{canonical: ""}}
container: {{format: npz}}
{_LEAVES}settings:
""" + "".join(f"  {name}: {name.upper()}\n" for name in _SETTINGS.split())

_SLIM_STYLE = """\
# Every kind of pattern, and TensorFlow's storage.
version: 1
container: {format: npz}
suffix: ":0"
leaves:
  conv: {weight: /kernel, bias: /bias}
  batchnorm: {weight: /gamma, bias: /beta, mean: /mean, var: /var, counter: /updates}
modules:
  stem: root | first
  stem.norm: root_bn
  res{s}.{b}.conv{i}: stage{s-1}/unit{b+1:02}/conv_{i-1:a}
  res{s}.{b}.conv{i}.norm: stage{s-1}/unit{b+1:02}/bn_{2*i-1}
  res{s}.{b}.shortcut: res{s}{b:caffe}/skip
  res{s}.{b}.shortcut.norm: res{s}{b:caffe}/skip_bn
when:
  classifier:
    classifier: logits
  basic:
    stem: thin_root
  bottleneck resnet:
    storage: {biased: [stem]}
  backbone:
    cautions:
      padding: Exports from before March pad as TensorFlow does.
ignore:
  optimizer slots: ["*/Slot"]
other_bodies:
  gated blocks: ["*/gate/*"]
accepts: {body: [resnet], neck: [none], groups: [1], blocks: [[2, 1, 1, 1]]}
storage: {kernels: HWIO, linear: 11IO}
conventions:
  input: minus-one-to-one
  stride_in: 1x1
  norm_eps: 1e-3
"""
_OWN_DETECTOR = """\
# Includes a built-in body, and stores every head in another way than the canonical one.
version: 1
container: {format: torch, root: net, dtype: float32, metadata: {trainer: ours}}
signs: [trainer]
embedded: {classes: labels}
leaves:
  conv: {weight: .w, bias: .b}
  linear: {weight: .matrix, bias: .offset}
  affine: {weight: .scale, bias: .shift}
  groupnorm: {weight: .gamma, bias: .beta}
group_norm_signs: ["*.gamma"]
modules:
  fpn.lateral{s}: pyramid.in{s}_{last_block}
  fpn.output{s}: pyramid.out{s}
  rpn.conv1: proposals.hidden
  rpn.objectness: proposals.score
  rpn.deltas: proposals.shift_by
  box.fc{i}: head.fc{i+5}
  box.scores: head.score
  box.deltas: head.shift_by
  mask.conv{i}: masks.{i-1}
  mask.deconv: masks.up
  mask.logits: masks.out
when:
  fpn:
    include: {torchvision-resnet: trunk.}
  c4:
    include: {detectron2-resnet: single.}
    conventions: {proposals_before_nms: 6000}
  conv-head:
    box.conv{i}: head.conv{i}
  deep-rpn:
    rpn.conv{i}: proposals.hidden{i}
  group:
    stem.norm: trunk.gn1
  detector:
    cautions:
      pooling: Our first models pooled without alignment.
ignore: ["*.steps"]
other_heads:
  our tracking head: [tracker.*]
accepts: {body: [resnet], block: [basic, bottleneck], neck: [fpn, c4], heads: [box, mask]}
drops: [classifier, keypoint]
storage:
  linear: IO
  flatten: HWC
  background: {box.scores: first, box.deltas: last, mask.logits: first}
  anchors: ratio-major
  deltas: yxhw
  agnostic: repeated
conventions:
  input: {order: BGR, range: 255, mean: [100, 110, 120], std: [50, 55, 60]}
  box_weights: [8, 8, 4, 4]
  norm_groups: 2
settings:
  mean: {key: MEAN, spelling: unit}
  stride_in: {key: CAFFE_STRIDE, values: {1x1: true, 3x3: false}, default: false}
  min_size: SHORT_SIDE
  norm_groups: GROUPS
  head_order: HEAD_ORDER
"""
_DETECTRON2_FORK = """\
# Extends a built-in table, and overrules some of its rows, facts and settings.
version: 1
extends: detectron2
modules:
  box.scores: roi_heads.box_predictor.classify
when:
  fpn:
    include: {detectron2-resnet: backbone.trunk.}
    res{s}.{b}.shortcut: backbone.trunk.res{s}.{b}.projection
accepts: {heads: [box, mask]}
ignore:
  loss weights: [criterion.*]
conventions: {pooling_samples: 2}
settings:
  detection_nms: MODEL.FORK.NMS
  max_detections: {key: MODEL.FORK.TOP, default: 50}
"""
# The name of each, its text, and the stored network that is kept in its layout.
OWN = {
    "slim-style": (_SLIM_STYLE, "resnet"),
    "own-detector": (_OWN_DETECTOR, "box"),
    "detectron2-fork": (_DETECTRON2_FORK, "mask"),
}
# The tables' own words, which must reach the user in whatever sentence.
QUOTED = (
    "Exports from before March pad as TensorFlow does.",
    "Our first models pooled without alignment.",
    "gated blocks",
    "our tracking head",
)


def all_tables():
    """Text by name."""
    tables = {"as-read": _AS_READ} | {name: text for name, (text, _) in OWN.items()}
    for base in BASES:
        tables[f"extends-{base}"] = f"version: 1\nextends: {base}\n{_COMPLETIONS.get(base, '')}"
    for base in INCLUDED:
        rest = _LEAVES + _GROUP_NORMS + _CLASSIFIER * base.endswith("-resnet")
        tables[f"includes-{base}"] = f"version: 1\ninclude: {{{base}: net.}}\n{rest}"
    return tables
