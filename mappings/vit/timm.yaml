version: 2
signs: ["key:*cls_token"]
include: {vit/names: ""}
modules:
  body.norm_pre: norm_pre
  body.fc_norm: fc_norm
  classifier: head
  classifier.distilled: head_dist
tensors:
  body.dist_token: dist_token
  body.reg_token: reg_token
  body.blocks.{b}.ls{i}.gamma: blocks.{b}.ls{i}.gamma
accepts: {body: [vit]}
adapts: [all-positions-or-none, classifier-on-token]
conventions: {position_resampling: antialiased}
settings:
  attention_heads: model_args.num_heads
  activation: {key: model_args.act_layer, values: {gelu: gelu, gelu-tanh: gelu_tanh, quick-gelu: quick_gelu}}
build:
  architecture: vit_base_patch16_224
  num_classes: $classifier_outputs
  model_args.img_size: $body.image_size
  model_args.patch_size: $body.patch
  model_args.in_chans: {is: $body.in_channels, omit: 3}
  model_args.embed_dim: $body.width
  model_args.depth: $body.depth
  model_args.mlp_ratio: $body.mlp_ratio
  model_args.class_token: {is: $body.class_token, omit: true}
  model_args.reg_tokens: {is: $body.registers, omit: 0}
  model_args.no_embed_class: {is: $body.has_no_token_positions, omit: false}
  model_args.final_norm: {is: $body.has_any_final_norm, omit: true}
  model_args.fc_norm: $body.pooled_norm
  model_args.global_pool: {is: $body.pool, values: {token: token, mean: avg}}
  model_args.init_values: 0
  model_args.dynamic_img_size: true
  model_args.dynamic_img_pad: true
  pretrained_cfg.num_classes: $classifier_outputs
  pretrained_cfg.input_size: $body.input_shape
  pretrained_cfg.first_conv: patch_embed.proj
  pretrained_cfg.classifier: head
# Only an architecture's name can choose another eps, MLP or class.
when:
  layer-scale:
    build: {model_args.init_values: 1.0e-5}
  pre-norm:
    build: {architecture: vit_base_patch16_clip_224}
  swiglu:
    build: {architecture: vit_giant_patch14_dinov2}
  distilled:
    build: {architecture: deit_base_distilled_patch16_224, pretrained_cfg.classifier: [head, head_dist]}
  distilled one-classifier:
    refuses: its distilled ViT has a second classifier
  distilled registers:
    refuses: its distilled ViT has no registers
  pre-norm swiglu: &alone
    refuses: it builds no ViT that combines SwiGLU, a distillation token or a norm before the blocks
  pre-norm distilled: *alone
  swiglu distilled: *alone
