version: 2
modules:
  body.patch_embed.proj: conv1
  body.norm_pre: ln_pre
  body.blocks.{b}.norm1: transformer.resblocks.{b}.ln_1
  body.blocks.{b}.attn.qkv: transformer.resblocks.{b}.attn.in_proj_
  body.blocks.{b}.attn.proj: transformer.resblocks.{b}.attn.out_proj
  body.blocks.{b}.norm2: transformer.resblocks.{b}.ln_2
  body.blocks.{b}.mlp.fc1: transformer.resblocks.{b}.mlp.c_fc
  body.blocks.{b}.mlp.fc2: transformer.resblocks.{b}.mlp.c_proj
  body.norm: ln_post
tensors:
  body.cls_token: {name: class_embedding, shape: [width], own_shape: [1, 1, width]}
  body.pos_embed: {name: positional_embedding, shape: [tokens, width], own_shape: [1, tokens, width]}
  extra.classifier.projection: proj
passes: [bare-projection]
adapts: [projection, folded-layer-scale, class-position, token-norm, final-norm, classifier-on-token]
conventions: {position_resampling: none, partial_patches: dropped, activation: quick-gelu}
settings:
  mean: {key: input.mean, spelling: unit}
  std: {key: input.std, spelling: unit}
  attention_heads: arguments.heads
  activation: {key: activation, values: {quick-gelu: QuickGELU, gelu: GELU}}
build:
  class: clip.model.VisionTransformer
  arguments.input_resolution: $body.image_size
  arguments.patch_size: $body.patch
  arguments.width: $body.width
  arguments.layers: $body.depth
  arguments.output_dim: $body.width
  mlp_ratio: {is: $body.mlp_ratio, omit: 4}
when:
  classifier:
    build: {arguments.output_dim: $classifier_outputs}
  no-pre-norm: {refuses: its ViT has a norm before its blocks}
  swiglu: {refuses: its ViT has no SwiGLU}
  no-class-token: {refuses: its ViT has a class token}
