# transformers' Swin, as a state dict of version 5 spells it.
version: 2
modules:
  body.patch_embed.proj: embeddings.patch_embeddings.projection
  body.patch_embed.norm: embeddings.norm
  body.layers.{s}.downsample.norm: encoder.layers.{s-1}.downsample.norm
  body.layers.{s}.downsample.reduction: encoder.layers.{s-1}.downsample.reduction
  body.layers.{s}.blocks.{b}.norm1: encoder.layers.{s}.blocks.{b}.layernorm_before
  body.layers.{s}.blocks.{b}.attn.qkv:
    join:
      - encoder.layers.{s}.blocks.{b}.attention.q_proj
      - encoder.layers.{s}.blocks.{b}.attention.k_proj
      - encoder.layers.{s}.blocks.{b}.attention.v_proj
  body.layers.{s}.blocks.{b}.attn.proj: encoder.layers.{s}.blocks.{b}.attention.o_proj
  body.layers.{s}.blocks.{b}.norm2: encoder.layers.{s}.blocks.{b}.layernorm_after
  body.layers.{s}.blocks.{b}.mlp.fc1: encoder.layers.{s}.blocks.{b}.mlp.fc1
  body.layers.{s}.blocks.{b}.mlp.fc2: encoder.layers.{s}.blocks.{b}.mlp.fc2
  body.norm: layernorm
tensors:
  body.layers.{s}.blocks.{b}.attn.relative_position_bias_table:
    encoder.layers.{s}.blocks.{b}.attention.relative_position_bias.relative_position_bias_table
