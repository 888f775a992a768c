# MMDetection takes its ConvNeXt from mmpretrain.
version: 2
include: {convnext/mmpretrain: "backbone. | "}
modules:
  classifier: head.fc
passes: [pointwise-kernels]
accepts: {body: [convnext], neck: [none, fpn, fpn-p7, pafpn]}
adapts: [output-norms]
settings:
  layer_norm_eps: model.backbone.norm_cfg.eps
  norm_eps: none
build:
  model.backbone.type: {is: mmpretrain.ConvNeXt, default: absent}
  model.backbone.arch.depths: {is: $body.blocks, default: [3, 3, 9, 3]}
  model.backbone.arch.channels: {is: $body.stage_widths, default: [96, 192, 384, 768]}
  model.backbone.in_channels: {is: $body.in_channels, omit: 3}
  model.backbone.use_grn: {is: $body.grn, default: false, omit: false}
  model.backbone.layer_scale_init_value: 1.0
  model.backbone.out_indices: $body.output_norms
  model.backbone.gap_before_final_norm: false
  model.backbone.norm_cfg.type: LN2d
  model.backbone.drop_path_rate: 0.4
when:
  convnext-v2:
    build: {model.backbone.layer_scale_init_value: 0}
