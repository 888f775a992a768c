# transformers' ViT, DeiT and MAE, as published files spell them.
version: 2
modules:
  body.patch_embed.proj: embeddings.patch_embeddings.projection
  body.blocks.{b}.norm1: encoder.layer.{b}.layernorm_before
  body.blocks.{b}.attn.qkv:
    join:
      - encoder.layer.{b}.attention.attention.query
      - encoder.layer.{b}.attention.attention.key
      - encoder.layer.{b}.attention.attention.value
  body.blocks.{b}.attn.proj: encoder.layer.{b}.attention.output.dense
  body.blocks.{b}.norm2: encoder.layer.{b}.layernorm_after
  body.blocks.{b}.mlp.fc1: encoder.layer.{b}.intermediate.dense
  body.blocks.{b}.mlp.fc2: encoder.layer.{b}.output.dense
  body.norm: layernorm
tensors:
  body.cls_token: embeddings.cls_token
  body.pos_embed: embeddings.position_embeddings
  body.dist_token: embeddings.distillation_token
