version: 2
modules:
  body.stem.0: downsample_layers.0.0
  body.stem.1: downsample_layers.0.1
  body.stages.{s}.downsample.0: downsample_layers.{s}.0
  body.stages.{s}.downsample.1: downsample_layers.{s}.1
  body.stages.{s}.blocks.{b}.conv_dw: stages.{s}.{b}.dwconv
  body.stages.{s}.blocks.{b}.norm: stages.{s}.{b}.norm
  body.stages.{s}.blocks.{b}.mlp.fc1: stages.{s}.{b}.pwconv1
  body.stages.{s}.blocks.{b}.mlp.fc2: stages.{s}.{b}.pwconv2
  body.norm{s}: norm{s}  # from their detection code
  body.head.norm: norm
  classifier: head
tensors:
  body.stages.{s}.blocks.{b}.gamma: stages.{s}.{b}.gamma
  body.stages.{s}.blocks.{b}.mlp.grn.weight: {name: "stages.{s}.{b}.grn.gamma", shape: [1, 1, 1, -1]}
  body.stages.{s}.blocks.{b}.mlp.grn.bias: {name: "stages.{s}.{b}.grn.beta", shape: [1, 1, 1, -1]}
adapts: [closing-norm]
settings:
  mean: {key: input.mean, spelling: unit}
  std: {key: input.std, spelling: unit}
build:
  class: models.convnext.ConvNeXt
  arguments.in_chans: $body.in_channels
  arguments.depths: $body.blocks
  arguments.dims: $body.stage_widths
  arguments.num_classes: $classifier_outputs
when:
  convnext-v2:
    build: {class: models.convnextv2.ConvNeXtV2}
