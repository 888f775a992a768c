version: 2
modules:
  body.stem.0: features.0.0
  body.stem.1: features.0.1
  body.stages.{s}.downsample.0: features.{2*s}.0
  body.stages.{s}.downsample.1: features.{2*s}.1
  body.stages.{s}.blocks.{b}.conv_dw: features.{2*s+1}.{b}.block.0
  body.stages.{s}.blocks.{b}.norm: features.{2*s+1}.{b}.block.2
  body.stages.{s}.blocks.{b}.mlp.fc1: features.{2*s+1}.{b}.block.3
  body.stages.{s}.blocks.{b}.mlp.fc2: features.{2*s+1}.{b}.block.5
  body.head.norm: classifier.0
  classifier: classifier.2
tensors:
  body.stages.{s}.blocks.{b}.gamma: {name: "features.{2*s+1}.{b}.layer_scale", shape: [-1, 1, 1]}
accepts: {body: [convnext], neck: [none]}
adapts: [closing-norm]
settings:
  layer_norm_eps: LAYER_NORM_EPS
  norm_eps: none
build:
  MODEL: ConvNeXt
  IN_CHANNELS: $body.in_channels
  DEPTHS: $body.blocks
  WIDTHS: $body.stage_widths
  NUM_CLASSES: $classifier_outputs
