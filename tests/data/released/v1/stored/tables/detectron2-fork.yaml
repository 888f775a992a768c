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
