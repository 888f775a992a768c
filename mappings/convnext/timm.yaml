version: 2
modules:
  body.stem.0: stem.0
  body.stem.1: stem.1
  body.stages.{s}.downsample.0: stages.{s}.downsample.0
  body.stages.{s}.downsample.1: stages.{s}.downsample.1
  body.stages.{s}.blocks.{b}.conv_dw: stages.{s}.blocks.{b}.conv_dw
  body.stages.{s}.blocks.{b}.norm: stages.{s}.blocks.{b}.norm
  body.stages.{s}.blocks.{b}.mlp.fc1: stages.{s}.blocks.{b}.mlp.fc1
  body.stages.{s}.blocks.{b}.mlp.fc2: stages.{s}.blocks.{b}.mlp.fc2
  body.norm3: norm_pre
  body.head.norm: head.norm
  classifier: head.fc
tensors:
  body.stages.{s}.blocks.{b}.gamma: stages.{s}.blocks.{b}.gamma
  body.stages.{s}.blocks.{b}.mlp.grn.weight: stages.{s}.blocks.{b}.mlp.grn.weight
  body.stages.{s}.blocks.{b}.mlp.grn.bias: stages.{s}.blocks.{b}.mlp.grn.bias
passes: [pointwise-kernels]
accepts: {body: [convnext]}
settings:
  layer_norm_eps: model_args.norm_eps
  activation: {key: model_args.act_layer, values: {gelu: gelu, gelu-tanh: gelu_tanh, quick-gelu: quick_gelu}}
build:
  architecture: convnext_tiny
  num_classes: $classifier_outputs
  model_args.in_chans: {is: $body.in_channels, omit: 3}
  model_args.depths: $body.blocks
  model_args.dims: $body.stage_widths
  pretrained_cfg.num_classes: $classifier_outputs
  pretrained_cfg.first_conv: stem.0
  pretrained_cfg.classifier: head.fc
when:
  convnext-v2:
    build: {architecture: convnextv2_tiny}
  output-norms:
    adapts: [closing-norm]
  norm-before-pool:
    build: {model_args.head_norm_first: true}
