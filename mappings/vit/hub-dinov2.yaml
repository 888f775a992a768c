# transformers' DINOv2, as published files spell it.
version: 2
modules:
  body.patch_embed.proj: embeddings.patch_embeddings.projection
  body.blocks.{b}.norm1: encoder.layer.{b}.norm1
  body.blocks.{b}.attn.qkv:
    join:
      - encoder.layer.{b}.attention.attention.query
      - encoder.layer.{b}.attention.attention.key
      - encoder.layer.{b}.attention.attention.value
  body.blocks.{b}.attn.proj: encoder.layer.{b}.attention.output.dense
  body.blocks.{b}.norm2: encoder.layer.{b}.norm2
  body.blocks.{b}.mlp.fc1: encoder.layer.{b}.mlp.fc1
  body.blocks.{b}.mlp.fc2: encoder.layer.{b}.mlp.fc2
  body.norm: layernorm
tensors:
  body.cls_token: embeddings.cls_token
  body.pos_embed: embeddings.position_embeddings
  body.reg_token: embeddings.register_tokens
  body.blocks.{b}.ls{i}.gamma: encoder.layer.{b}.layer_scale{i}.lambda1
  extra.mask_token: embeddings.mask_token
when:
  swiglu:
    body.blocks.{b}.mlp.fc1: encoder.layer.{b}.mlp.weights_in
    body.blocks.{b}.mlp.fc2: encoder.layer.{b}.mlp.weights_out
