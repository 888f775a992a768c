# On Detectron2's main branch. Its configs are LazyConfigs.
version: 2
accepts: {body: [vit], neck: [none, simple-pyramid]}
adapts: [zero-biases, folded-layer-scale, patches-only, one-unused-position, patch-16]
conventions:
  input: {order: RGB, range: 255, mean: [123.675, 116.28, 103.53], std: [58.395, 57.12, 57.375]}
  partial_patches: dropped
settings:
  attention_heads: {key: model.backbone.net.num_heads, default: 12}
  attention_windows: attention_windows
  layer_norm_eps: {key: model.backbone.net.norm_layer.eps, default: 1.0e-5}
  # square_pad crops a larger image, so only the sizes of whole images are written to it.
  pad_to: {key: square_pad, values: {1: 0, 256: 256, 512: 512, 640: 640, 768: 768, 896: 896, 1024: 1024}}
build:
  model.backbone.net._target_: {is: ViT, default: absent}
  model.backbone.net.patch_size: {is: $body.patch, default: 16}
  model.backbone.net.in_chans: {is: $body.in_channels, default: 3, omit: 3}
  model.backbone.net.embed_dim: {is: $body.width, default: 768}
  model.backbone.net.depth: {is: $body.depth, default: 12}
  model.backbone.net.mlp_ratio: $body.mlp_ratio
  model.backbone.net.pretrain_img_size: {is: $body.image_size, default: 224}
  model.backbone.net.use_rel_pos: {is: $body.has_relative_positions, default: false}
when:
  dense: {refuses: weightport writes only R-CNNs around its ViT}
  swiglu: {refuses: its ViT has no SwiGLU}
  backbone:
    include: {vit/vitdet: ""}
  simple-pyramid:
    include: {vit/vitdet: backbone.net.}
    fpn.enlarge2.1: backbone.simfp_2.0
    fpn.enlarge2.between: backbone.simfp_2.1
    fpn.enlarge2.2: backbone.simfp_2.3
    fpn.lateral2: backbone.simfp_2.4
    fpn.output2: backbone.simfp_2.5
    fpn.enlarge3.1: backbone.simfp_3.0
    fpn.lateral3: backbone.simfp_3.1
    fpn.output3: backbone.simfp_3.2
    fpn.lateral4: backbone.simfp_4.0
    fpn.output4: backbone.simfp_4.1
    fpn.lateral5: backbone.simfp_5.1
    fpn.output5: backbone.simfp_5.2
    conventions: {min_size: 1024, max_size: 1024, pad_to: 1024}
    cautions:
      norm: The norms of its pyramid and heads were taken for layer norms. For GroupNorms, add --set norm=group.
