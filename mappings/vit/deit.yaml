version: 2
include: {vit/names: ""}
modules:
  body.fc_norm: fc_norm
  classifier: head
  classifier.distilled: head_dist
tensors:
  body.dist_token: dist_token
  body.blocks.{b}.ls{i}.gamma: blocks.{b}.gamma_{i}
ignore:
  MAE's decoder: [decoder_*, mask_token]
other_bodies:
  relative positions, as in BEiT: ["*relative_position_bias_table"]
adapts: [classifier-on-token]
conventions: {position_resampling: none, partial_patches: dropped}
cautions: {mean: ""}
settings:
  mean: {key: input.mean, spelling: unit}
  std: {key: input.std, spelling: unit}
  attention_heads: arguments.num_heads
  layer_norm_eps: layer_norm_eps
build:
  class: VisionTransformer
  arguments.img_size: $body.image_size
  arguments.patch_size: $body.patch
  arguments.in_chans: $body.in_channels
  arguments.embed_dim: $body.width
  arguments.depth: $body.depth
  arguments.mlp_ratio: $body.mlp_ratio
  arguments.qkv_bias: true
  arguments.num_classes: $classifier_outputs
when:
  no-layer-scale:
    adapts: [class-position]
  layer-scale:
    adapts: [no-token-positions]
    build: {class: models_v2.vit_models, arguments.block_layers: Layer_scale_init_Block}
  distilled:
    build: {class: models.DistilledVisionTransformer}
  distilled layer-scale: {refuses: its distilled ViT has no layer scale}
  distilled one-classifier: {refuses: its distilled ViT has a second classifier}
  swiglu: {refuses: its ViT has no SwiGLU}
  no-class-token: {refuses: its ViT has a class token}
