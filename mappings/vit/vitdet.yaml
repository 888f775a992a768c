# ViTDet's body has no class token and no final norm.
version: 2
include: {vit/blocks: blocks.}
modules:
  body.patch_embed.proj: patch_embed.proj
tensors:
  body.pos_embed: pos_embed
  body.blocks.{b}.attn.rel_pos_h: blocks.{b}.attn.rel_pos_h
  body.blocks.{b}.attn.rel_pos_w: blocks.{b}.attn.rel_pos_w
