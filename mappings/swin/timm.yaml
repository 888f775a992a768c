version: 2
modules:
  body.patch_embed.proj: patch_embed.proj
  body.patch_embed.norm: patch_embed.norm
  body.layers.{s}.downsample.norm: layers.{s}.downsample.norm
  body.layers.{s}.downsample.reduction: layers.{s}.downsample.reduction
  body.layers.{s}.blocks.{b}.norm1: layers.{s}.blocks.{b}.norm1
  body.layers.{s}.blocks.{b}.attn.qkv: layers.{s}.blocks.{b}.attn.qkv
  body.layers.{s}.blocks.{b}.attn.proj: layers.{s}.blocks.{b}.attn.proj
  body.layers.{s}.blocks.{b}.norm2: layers.{s}.blocks.{b}.norm2
  body.layers.{s}.blocks.{b}.mlp.fc1: layers.{s}.blocks.{b}.mlp.fc1
  body.layers.{s}.blocks.{b}.mlp.fc2: layers.{s}.blocks.{b}.mlp.fc2
  body.norm: norm
  classifier: head.fc
tensors:
  body.layers.{s}.blocks.{b}.attn.relative_position_bias_table:
    layers.{s}.blocks.{b}.attn.relative_position_bias_table
ignore:
  window indices and masks: ["*.attn.relative_position_index", "*.attn_mask"]
accepts: {body: [swin]}
adapts: [closing-norm]
conventions: {window_shift: as-built, window_padding: after-shift}
settings:
  window_shift: {key: model_args.always_partition, values: {as-built: false, always: true}}
  built_size: model_args.img_size
build:
  architecture: swin_tiny_patch4_window7_224
  num_classes: $classifier_outputs
  model_args.patch_size: $body.patch
  model_args.in_chans: $body.in_channels
  model_args.embed_dim: $body.stage_widths.0
  model_args.depths: $body.blocks
  model_args.num_heads: $body.heads
  model_args.window_size: $body.windows
  model_args.mlp_ratio: $body.mlp_ratio
  model_args.strict_img_size: false
  pretrained_cfg.num_classes: $classifier_outputs
  pretrained_cfg.first_conv: patch_embed.proj
  pretrained_cfg.classifier: head.fc
