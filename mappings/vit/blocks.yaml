# timm's names for the layers of a block, which most authors' files and Detectron2 share.
version: 2
modules:
  body.blocks.{b}.norm1: "{b}.norm1"
  body.blocks.{b}.attn.qkv: "{b}.attn.qkv"
  body.blocks.{b}.attn.proj: "{b}.attn.proj"
  body.blocks.{b}.norm2: "{b}.norm2"
  body.blocks.{b}.mlp.fc1: "{b}.mlp.fc1"
  body.blocks.{b}.mlp.fc2: "{b}.mlp.fc2"
