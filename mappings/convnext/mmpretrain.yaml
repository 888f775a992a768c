version: 2
modules:
  body.stem.0: downsample_layers.0.0
  body.stem.1: downsample_layers.0.1
  body.stages.{s}.downsample.0: downsample_layers.{s}.0
  body.stages.{s}.downsample.1: downsample_layers.{s}.1
  body.stages.{s}.blocks.{b}.conv_dw: stages.{s}.{b}.depthwise_conv
  body.stages.{s}.blocks.{b}.norm: stages.{s}.{b}.norm
  body.stages.{s}.blocks.{b}.mlp.fc1: stages.{s}.{b}.pointwise_conv1
  body.stages.{s}.blocks.{b}.mlp.fc2: stages.{s}.{b}.pointwise_conv2
  body.head.norm: norm3
tensors:
  body.stages.{s}.blocks.{b}.gamma: stages.{s}.{b}.gamma
  body.stages.{s}.blocks.{b}.mlp.grn.weight: stages.{s}.{b}.grn.gamma
  body.stages.{s}.blocks.{b}.mlp.grn.bias: stages.{s}.{b}.grn.beta
when:
  output-norms:
    body.norm{s}: norm{s}
