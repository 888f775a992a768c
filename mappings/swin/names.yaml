# The authors' names, which Detectron2 shares. Each stage ends with the merging that starts the next.
version: 2
modules:
  body.patch_embed.proj: patch_embed.proj
  body.patch_embed.norm: patch_embed.norm
  body.layers.{s}.downsample.norm: layers.{s-1}.downsample.norm
  body.layers.{s}.downsample.reduction: layers.{s-1}.downsample.reduction
  body.layers.{s}.blocks.{b}.norm1: layers.{s}.blocks.{b}.norm1
  body.layers.{s}.blocks.{b}.attn.qkv: layers.{s}.blocks.{b}.attn.qkv
  body.layers.{s}.blocks.{b}.attn.proj: layers.{s}.blocks.{b}.attn.proj
  body.layers.{s}.blocks.{b}.norm2: layers.{s}.blocks.{b}.norm2
  body.layers.{s}.blocks.{b}.mlp.fc1: layers.{s}.blocks.{b}.mlp.fc1
  body.layers.{s}.blocks.{b}.mlp.fc2: layers.{s}.blocks.{b}.mlp.fc2
  body.norm{s}: norm{s}
tensors:
  body.layers.{s}.blocks.{b}.attn.relative_position_bias_table:
    layers.{s}.blocks.{b}.attn.relative_position_bias_table
  extra.index.{s}.{b}: layers.{s}.blocks.{b}.attn.relative_position_index
