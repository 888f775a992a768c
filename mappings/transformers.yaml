version: 2
title: transformers' ResNet, ViT, Swin and ConvNeXt, and DETR's backbone
format: transformers-safetensors
extends: pytorch
config: transformers
container: {format: safetensors, metadata: {format: pt}}
signs: ["config:transformers"]
leaves:
  conv: {weight: .weight, bias: .bias}
  batchnorm: {weight: .weight, bias: .bias, mean: .running_mean, var: .running_var, counter: .num_batches_tracked}
accepts: {body: [resnet], neck: [none], groups: [1], width_per_group: [64]}
include:
  torchvision-resnet: model.backbone.conv_encoder.model. | model.backbone.model. | backbone.0.body.
modules:
  stem: resnet.embedder.embedder.convolution | embedder.embedder.convolution
  stem.norm: resnet.embedder.embedder.normalization | embedder.embedder.normalization
  res{s}.{b}.conv{i}: >-
    resnet.encoder.stages.{s-2}.layers.{b}.layer.{i-1}.convolution
    | encoder.stages.{s-2}.layers.{b}.layer.{i-1}.convolution
  res{s}.{b}.conv{i}.norm: >-
    resnet.encoder.stages.{s-2}.layers.{b}.layer.{i-1}.normalization
    | encoder.stages.{s-2}.layers.{b}.layer.{i-1}.normalization
  res{s}.{b}.shortcut: >-
    resnet.encoder.stages.{s-2}.layers.{b}.shortcut.convolution
    | encoder.stages.{s-2}.layers.{b}.shortcut.convolution
  res{s}.{b}.shortcut.norm: >-
    resnet.encoder.stages.{s-2}.layers.{b}.shortcut.normalization
    | encoder.stages.{s-2}.layers.{b}.shortcut.normalization
  classifier: classifier.1
ignore:
  DETR's transformer and heads:
    - model.encoder.layers.*
    - model.decoder.*
    - model.input_projection.*
    - model.query_position_embeddings.*
    - class_labels_classifier.*
    - bbox_predictor.layers.*
    - transformer.??coder.*
    - input_proj.*
    - query_embed.*
    - class_embed.*
    - bbox_embed.layers.*
settings:
  mean: {key: image_mean, spelling: unit}
  std: {key: image_std, spelling: unit}
  stride_in: {key: downsample_in_bottleneck, values: {1x1: true, 3x3: false}}
when:
  resnet:
    builds_only: {widths: [stock]}
    build:
      model_type: resnet
      architectures: [ResNetModel]
      layer_type: $body.block
      depths: $body.blocks
      embedding_size: $body.stem_widths.-1
      hidden_sizes: $body.stage_widths
  resnet classifier:
    build: {architectures: [ResNetForImageClassification], num_labels: $classifier_outputs}
