version: 2
modules:
  body.patch_embed.proj: features.0.0
  body.patch_embed.norm: features.0.2
  body.layers.{s}.downsample.norm: features.{2*s}.norm
  body.layers.{s}.downsample.reduction: features.{2*s}.reduction
  body.layers.{s}.blocks.{b}.norm1: features.{2*s+1}.{b}.norm1
  body.layers.{s}.blocks.{b}.attn.qkv: features.{2*s+1}.{b}.attn.qkv
  body.layers.{s}.blocks.{b}.attn.proj: features.{2*s+1}.{b}.attn.proj
  body.layers.{s}.blocks.{b}.norm2: features.{2*s+1}.{b}.norm2
  body.layers.{s}.blocks.{b}.mlp.fc1: features.{2*s+1}.{b}.mlp.0
  body.layers.{s}.blocks.{b}.mlp.fc2: features.{2*s+1}.{b}.mlp.3
  body.norm: norm
  classifier: head
tensors:
  body.layers.{s}.blocks.{b}.attn.relative_position_bias_table:
    features.{2*s+1}.{b}.attn.relative_position_bias_table
  extra.flat_index.{s}.{b}: features.{2*s+1}.{b}.attn.relative_position_index
accepts: {body: [swin], neck: [none]}
adapts: [closing-norm]
conventions: {window_shift: per-axis, partial_patches: dropped}
settings:
  layer_norm_eps: LAYER_NORM_EPS
  norm_eps: none
build:
  MODEL: SwinTransformer
  IN_CHANNELS: $body.in_channels
  EMBED_DIM: $body.stage_widths.0
  DEPTHS: $body.blocks
  NUM_HEADS: $body.heads
  WINDOW_SIZE: $body.window
  MLP_RATIO: $body.mlp_ratio
  NUM_CLASSES: $classifier_outputs
