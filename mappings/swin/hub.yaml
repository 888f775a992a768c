# transformers' Swin, as published files spell it.
version: 2
modules:
  body.patch_embed.proj: embeddings.patch_embeddings.projection
  body.patch_embed.norm: embeddings.norm
  body.layers.{s}.downsample.norm: encoder.layers.{s-1}.downsample.norm
  body.layers.{s}.downsample.reduction: encoder.layers.{s-1}.downsample.reduction
  body.layers.{s}.blocks.{b}.norm1: encoder.layers.{s}.blocks.{b}.layernorm_before
  body.layers.{s}.blocks.{b}.attn.qkv:
    join:
      - encoder.layers.{s}.blocks.{b}.attention.self.query
      - encoder.layers.{s}.blocks.{b}.attention.self.key
      - encoder.layers.{s}.blocks.{b}.attention.self.value
  body.layers.{s}.blocks.{b}.attn.proj: encoder.layers.{s}.blocks.{b}.attention.output.dense
  body.layers.{s}.blocks.{b}.norm2: encoder.layers.{s}.blocks.{b}.layernorm_after
  body.layers.{s}.blocks.{b}.mlp.fc1: encoder.layers.{s}.blocks.{b}.intermediate.dense
  body.layers.{s}.blocks.{b}.mlp.fc2: encoder.layers.{s}.blocks.{b}.output.dense
  body.norm: layernorm
tensors:
  body.layers.{s}.blocks.{b}.attn.relative_position_bias_table:
    encoder.layers.{s}.blocks.{b}.attention.self.relative_position_bias_table
