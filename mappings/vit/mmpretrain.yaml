version: 2
modules:
  body.patch_embed.proj: patch_embed.projection
  body.norm_pre: pre_norm
  body.blocks.{b}.norm1: layers.{b}.ln1
  body.blocks.{b}.attn.qkv: layers.{b}.attn.qkv
  body.blocks.{b}.attn.proj: layers.{b}.attn.proj
  body.blocks.{b}.norm2: layers.{b}.ln2
  body.blocks.{b}.mlp.fc1: layers.{b}.ffn.layers.0.0
  body.blocks.{b}.mlp.fc2: layers.{b}.ffn.layers.1
  body.norm: ln1
  body.fc_norm: ln2
tensors:
  body.cls_token: cls_token
  body.dist_token: dist_token
  body.pos_embed: pos_embed
  body.blocks.{b}.ls1.gamma: layers.{b}.attn.gamma1.weight
  body.blocks.{b}.ls2.gamma: layers.{b}.ffn.gamma2.weight
when:
  swiglu:
    body.blocks.{b}.mlp.fc1: layers.{b}.ffn.w12
    body.blocks.{b}.mlp.fc2: layers.{b}.ffn.w3
