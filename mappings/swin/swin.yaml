version: 2
include: {swin/names: ""}
modules:
  body.norm: norm
  classifier: head
tensors:
  extra.shift_mask.{s}.{b}: layers.{s}.blocks.{b}.attn_mask
adapts: [closing-norm]
conventions: {window_shift: as-built}
settings:
  mean: {key: input.mean, spelling: unit}
  std: {key: input.std, spelling: unit}
  built_size: arguments.img_size
build:
  class: models.swin_transformer.SwinTransformer
  arguments.patch_size: $body.patch
  arguments.in_chans: $body.in_channels
  arguments.embed_dim: $body.stage_widths.0
  arguments.depths: $body.blocks
  arguments.num_heads: $body.heads
  arguments.window_size: $body.window
  arguments.mlp_ratio: $body.mlp_ratio
  arguments.num_classes: $classifier_outputs
when:
  output-norms:  # from their detection repository
    conventions: {window_shift: always}
