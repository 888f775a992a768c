version: 2
include: {swin/mmpretrain: "backbone. | "}
modules:
  classifier: head.fc
accepts: {body: [swin], neck: [none, fpn, fpn-p7, pafpn]}
adapts: [output-norms]
settings:
  layer_norm_eps: model.backbone.norm_cfg.eps
  norm_eps: none
build:
  model.backbone.type: {is: SwinTransformer, default: absent}
  model.backbone.patch_size: {is: $body.patch, default: 4}
  model.backbone.in_channels: $body.in_channels
  model.backbone.embed_dims: {is: $body.stage_widths.0, default: 96}
  model.backbone.depths: {is: $body.blocks, default: [2, 2, 6, 2]}
  model.backbone.num_heads: {is: $body.heads, default: [3, 6, 12, 24]}
  model.backbone.window_size: {is: $body.window, default: 7}
  model.backbone.mlp_ratio: {is: $body.mlp_ratio, default: 4}
  model.backbone.out_indices: $body.output_norms
  model.backbone.norm_cfg.type: LN
  model.backbone.drop_path_rate: 0.2
  model.backbone.convert_weights: false  # true is for the authors' names
when:
  classifier:  # mmpretrain's
    conventions: {window_shift: unless-small}
