version: 2
# Training files nest their blocks in chunks, and count on across them.
include: {vit/names: "", vit/blocks: blocks. | blocks.0. | blocks.1. | blocks.2. | blocks.3.}
tensors:
  body.reg_token: register_tokens
  body.blocks.{b}.ls{i}.gamma: >-
    blocks.{b}.ls{i}.gamma | blocks.0.{b}.ls{i}.gamma | blocks.1.{b}.ls{i}.gamma
    | blocks.2.{b}.ls{i}.gamma | blocks.3.{b}.ls{i}.gamma
  extra.mask_token: mask_token
passes: [buffers]
adapts: [class-position, token-norm, final-norm]
conventions: {position_resampling: offset}
cautions: {mean: ""}
settings:
  mean: {key: input.mean, spelling: unit}
  std: {key: input.std, spelling: unit}
  attention_heads: arguments.num_heads
  position_resampling: {key: position_resampling, values: {plain: plain, antialiased: antialiased, offset: offset}}
build:
  class: dinov2.models.vision_transformer.DinoVisionTransformer
  arguments.img_size: $body.image_size
  arguments.patch_size: $body.patch
  arguments.in_chans: $body.in_channels
  arguments.embed_dim: $body.width
  arguments.depth: $body.depth
  arguments.mlp_ratio: $body.dinov2_mlp_ratio
  arguments.block_chunks: 0
  arguments.num_register_tokens: $body.registers
  arguments.interpolate_antialias: {is: $conventions.position_resampling, values: {antialiased: true, offset: false, plain: false, none: false}}
  arguments.interpolate_offset: {is: $conventions.position_resampling, values: {antialiased: 0, offset: 0.1, plain: 0, none: 0}}
when:
  layer-scale:
    build: {arguments.init_values: 1.0}
  registers:
    conventions: {position_resampling: antialiased}
  swiglu:
    body.blocks.{b}.mlp.fc1: >-
      blocks.{b}.mlp.w12 | blocks.0.{b}.mlp.w12 | blocks.1.{b}.mlp.w12 | blocks.2.{b}.mlp.w12 | blocks.3.{b}.mlp.w12
    body.blocks.{b}.mlp.fc2: >-
      blocks.{b}.mlp.w3 | blocks.0.{b}.mlp.w3 | blocks.1.{b}.mlp.w3 | blocks.2.{b}.mlp.w3 | blocks.3.{b}.mlp.w3
    build: {arguments.ffn_layer: swiglufused}
  no-class-token: {refuses: its ViT has a class token}
