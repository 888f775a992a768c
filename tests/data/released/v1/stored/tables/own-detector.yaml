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
