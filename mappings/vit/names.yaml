# A ViT with a class token, as timm and most authors' files name it.
version: 2
include: {vit/blocks: blocks.}
modules:
  body.patch_embed.proj: patch_embed.proj
  body.norm: norm
tensors:
  body.cls_token: cls_token
  body.pos_embed: pos_embed
