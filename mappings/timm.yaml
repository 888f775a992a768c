version: 2
title: timm's models
format: timm-safetensors
extends: pytorch
config: timm
container: {format: safetensors, metadata: {format: pt}}
signs: ["config:timm"]
timm_keys: ""
accepts: {body: [resnet, timm], neck: [none]}
include: {torchvision-resnet: "", pooled-shortcuts: ""}
modules:
  classifier: fc
settings:
  mean: {key: pretrained_cfg.mean, spelling: unit}
  std: {key: pretrained_cfg.std, spelling: unit}
when:
  timm:
    build:
      architecture: $body.name
      num_classes: $body.classes
      model_args: {is: $body.config_args, omit: {}}
      pretrained_cfg.num_classes: $body.classes
      pretrained_cfg.input_size: $body.input_shape
      pretrained_cfg.fixed_input_size: $body.is_built_for_size
      pretrained_cfg.first_conv: $body.first_layer
      pretrained_cfg.classifier: $body.last_layer
  resnet:
    builds_only: {widths: [stock], stem: [7x7, deep, deep_tiered]}
    build:
      architecture: {is: $body.block, values: {basic: resnet18, bottleneck: resnet50}}
      num_classes: $classifier_outputs
      model_args.layers: $body.blocks
      model_args.cardinality: {is: $body.groups, omit: 1}
      model_args.base_width: {is: $body.width_per_group, omit: 64}
      model_args.norm_layer: {is: $norm, values: {batch: null, group: groupnorm}}
      model_args.avg_down: {is: $body.pooled_shortcuts, omit: false}
      pretrained_cfg.num_classes: $classifier_outputs
      pretrained_cfg.input_size: [3, 224, 224]
      pretrained_cfg.first_conv: conv1
      pretrained_cfg.classifier: fc
  resnet usual-depth:
    build: {architecture: "resnet${body.depth}", model_args.layers: null}
  resnet deep-stem:
    stem: conv1.0
    stem.norm: conv1.1
    stem{i}: conv1.{3*i-3}
    stem2.norm: conv1.4
    stem3.norm: bn1
    build:
      model_args.stem_type: $body.stem
      model_args.stem_width: $body.stem_widths.1
      pretrained_cfg.first_conv: conv1.0
  resnet usual-depth deep-stem pooled-shortcuts:
    build: {architecture: "resnet${body.depth}d"}
