version: 2
modules:
  body.patch_embed.proj: conv_proj
  body.blocks.{b}.norm1: encoder.layers.encoder_layer_{b}.ln_1
  body.blocks.{b}.attn.qkv: encoder.layers.encoder_layer_{b}.self_attention.in_proj_
  body.blocks.{b}.attn.proj: encoder.layers.encoder_layer_{b}.self_attention.out_proj
  body.blocks.{b}.norm2: encoder.layers.encoder_layer_{b}.ln_2
  # The second spellings are those of the published files.
  body.blocks.{b}.mlp.fc1: encoder.layers.encoder_layer_{b}.mlp.0 | encoder.layers.encoder_layer_{b}.mlp.linear_1
  body.blocks.{b}.mlp.fc2: encoder.layers.encoder_layer_{b}.mlp.3 | encoder.layers.encoder_layer_{b}.mlp.linear_2
  body.norm: encoder.ln
  classifier: heads.head
tensors:
  body.cls_token: class_token
  body.pos_embed: encoder.pos_embedding
accepts: {body: [vit], neck: [none]}
adapts: [folded-layer-scale, class-position, token-norm, final-norm, classifier-on-token]
conventions: {position_resampling: none, partial_patches: dropped}
cautions: {mean: ""}
settings:
  attention_heads: NUM_HEADS
  layer_norm_eps: LAYER_NORM_EPS
  norm_eps: none
build:
  MODEL: VisionTransformer
  IN_CHANNELS: $body.in_channels
  IMAGE_SIZE: $body.image_size
  PATCH_SIZE: $body.patch
  NUM_LAYERS: $body.depth
  HIDDEN_DIM: $body.width
  MLP_DIM: $body.hidden
  NUM_CLASSES: $classifier_outputs
when:
  swiglu: {refuses: its ViT has no SwiGLU}
  no-class-token: {refuses: its ViT has a class token}
