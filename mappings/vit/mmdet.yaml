# MMDetection takes its ViT from mmpretrain, and has no neck for it.
version: 2
include: {vit/mmpretrain: "backbone. | "}
modules:
  classifier: head.layers.head
  classifier.distilled: head.layers.head_dist
accepts: {body: [vit], neck: [none]}
adapts: [class-position, token-norm]
settings:
  attention_heads: model.backbone.arch.num_heads
  layer_norm_eps: {key: model.backbone.norm_cfg.eps, default: 1.0e-6}
  activation: {key: model.backbone.layer_cfgs.act_cfg.type, values: {gelu: GELU, quick-gelu: mmpretrain.QuickGELU}}
  norm_eps: none
build:
  model.backbone.type: {is: mmpretrain.VisionTransformer, default: absent}
  model.backbone.arch.embed_dims: {is: $body.width, default: 768}
  model.backbone.arch.num_layers: {is: $body.depth, default: 12}
  model.backbone.arch.feedforward_channels: {is: $body.hidden, default: 3072}
  model.backbone.img_size: $body.image_size
  model.backbone.patch_size: {is: $body.patch, default: 16}
  model.backbone.in_channels: {is: $body.in_channels, omit: 3}
  model.backbone.norm_cfg.type: LN
  model.backbone.pre_norm: {is: $body.pre_norm, default: false, omit: false}
  model.backbone.final_norm: {is: $body.final_norm, default: true, omit: true}
  model.backbone.with_cls_token: {is: $body.class_token, default: true, omit: true}
  model.backbone.out_type: featmap
when:
  layer-scale:
    build: {model.backbone.layer_scale_init_value: 1.0e-5}
  distilled:
    build: {model.backbone.type: {is: mmpretrain.DistilledVisionTransformer, default: absent}}
  swiglu:
    build:
      model.backbone.layer_cfgs.ffn_type: {is: swiglu_fused, default: origin}
      model.backbone.arch.feedforward_channels: {is: $body.dinov2_hidden, default: 3072}
