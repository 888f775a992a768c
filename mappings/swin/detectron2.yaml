# On Detectron2's main branch. Its configs are LazyConfigs.
version: 2
accepts: {body: [swin], neck: [none, fpn]}
adapts: [zero-biases, output-norms]
passes: [buffers]
conventions:
  input: {order: RGB, range: 255, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
  layer_norm_eps: 1.0e-5
  stride_in: 3x3  # as in the other layouts with these names; it has no such layer
settings:
  # square_pad crops a larger image, so only the sizes of whole images are written to it.
  pad_to: {key: square_pad, values: {1: 0, 256: 256, 512: 512, 640: 640, 768: 768, 896: 896, 1024: 1024}}
build:
  model.backbone.bottom_up._target_: {is: SwinTransformer, default: absent}
  model.backbone.bottom_up.patch_size: {is: $body.patch, default: 4}
  model.backbone.bottom_up.in_chans: {is: $body.in_channels, default: 3}
  model.backbone.bottom_up.embed_dim: {is: $body.stage_widths.0, default: 96}
  model.backbone.bottom_up.depths: {is: $body.blocks, default: [2, 2, 6, 2]}
  model.backbone.bottom_up.num_heads: {is: $body.heads, default: [3, 6, 12, 24]}
  model.backbone.bottom_up.window_size: {is: $body.window, default: 7}
  model.backbone.bottom_up.mlp_ratio: {is: $body.mlp_ratio, default: 4}
  model.backbone.bottom_up.out_indices: {is: $body.output_norms, default: [0, 1, 2, 3]}
when:
  backbone:
    include: {swin/names: ""}
  fpn:
    include: {swin/names: backbone.bottom_up.}
    cautions:
      norm: Any norms in its FPN and heads were taken for layer norms. For GroupNorms, add --set norm=group.
