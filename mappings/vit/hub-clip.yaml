# transformers' CLIP image tower, which has one spelling.
version: 2
modules:
  body.patch_embed.proj: embeddings.patch_embedding
  body.norm_pre: pre_layrnorm
  body.blocks.{b}.norm1: encoder.layers.{b}.layer_norm1
  body.blocks.{b}.attn.qkv:
    join:
      - encoder.layers.{b}.self_attn.q_proj
      - encoder.layers.{b}.self_attn.k_proj
      - encoder.layers.{b}.self_attn.v_proj
  body.blocks.{b}.attn.proj: encoder.layers.{b}.self_attn.out_proj
  body.blocks.{b}.norm2: encoder.layers.{b}.layer_norm2
  body.blocks.{b}.mlp.fc1: encoder.layers.{b}.mlp.fc1
  body.blocks.{b}.mlp.fc2: encoder.layers.{b}.mlp.fc2
  body.norm: post_layernorm
tensors:
  body.cls_token: {name: embeddings.class_embedding, shape: [width], own_shape: [1, 1, width]}
  body.pos_embed: {name: embeddings.position_embedding.weight, shape: [tokens, width], own_shape: [1, tokens, width]}
