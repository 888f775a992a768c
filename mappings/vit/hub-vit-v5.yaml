# transformers' ViT, DeiT and MAE, as a state dict of version 5 spells them.
version: 2
modules:
  body.patch_embed.proj: embeddings.patch_embeddings.projection
  body.blocks.{b}.norm1: layers.{b}.layernorm_before
  body.blocks.{b}.attn.qkv:
    join:
      - layers.{b}.attention.q_proj
      - layers.{b}.attention.k_proj
      - layers.{b}.attention.v_proj
  body.blocks.{b}.attn.proj: layers.{b}.attention.o_proj
  body.blocks.{b}.norm2: layers.{b}.layernorm_after
  body.blocks.{b}.mlp.fc1: layers.{b}.mlp.fc1
  body.blocks.{b}.mlp.fc2: layers.{b}.mlp.fc2
  body.norm: layernorm
tensors:
  body.cls_token: embeddings.cls_token
  body.pos_embed: embeddings.position_embeddings
  body.dist_token: embeddings.distillation_token
