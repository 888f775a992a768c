# MMDetection's and mmpretrain's Swin. They merge patches with nn.Unfold, which orders the channels otherwise.
version: 2
modules:
  body.patch_embed.proj: patch_embed.projection
  body.patch_embed.norm: patch_embed.norm
  body.layers.{s}.downsample.norm: {name: "stages.{s-1}.downsample.norm", rows: unfold-order}
  body.layers.{s}.downsample.reduction: {name: "stages.{s-1}.downsample.reduction", columns: unfold-order}
  body.layers.{s}.blocks.{b}.norm1: stages.{s}.blocks.{b}.norm1
  body.layers.{s}.blocks.{b}.attn.qkv: stages.{s}.blocks.{b}.attn.w_msa.qkv
  body.layers.{s}.blocks.{b}.attn.proj: stages.{s}.blocks.{b}.attn.w_msa.proj
  body.layers.{s}.blocks.{b}.norm2: stages.{s}.blocks.{b}.norm2
  body.layers.{s}.blocks.{b}.mlp.fc1: stages.{s}.blocks.{b}.ffn.layers.0.0
  body.layers.{s}.blocks.{b}.mlp.fc2: stages.{s}.blocks.{b}.ffn.layers.1
  body.norm: norm3
tensors:
  body.layers.{s}.blocks.{b}.attn.relative_position_bias_table:
    stages.{s}.blocks.{b}.attn.w_msa.relative_position_bias_table
  extra.index.{s}.{b}: stages.{s}.blocks.{b}.attn.w_msa.relative_position_index
when:
  output-norms:
    body.norm{s}: norm{s}
