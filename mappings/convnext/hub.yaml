# transformers' ConvNeXt, which has one spelling.
version: 2
modules:
  body.stem.0: embeddings.patch_embeddings
  body.stem.1: embeddings.layernorm
  body.stages.{s}.downsample.0: encoder.stages.{s}.downsampling_layer.0
  body.stages.{s}.downsample.1: encoder.stages.{s}.downsampling_layer.1
  body.stages.{s}.blocks.{b}.conv_dw: encoder.stages.{s}.layers.{b}.dwconv
  body.stages.{s}.blocks.{b}.norm: encoder.stages.{s}.layers.{b}.layernorm
  body.stages.{s}.blocks.{b}.mlp.fc1: encoder.stages.{s}.layers.{b}.pwconv1
  body.stages.{s}.blocks.{b}.mlp.fc2: encoder.stages.{s}.layers.{b}.pwconv2
  body.head.norm: layernorm
tensors:
  body.stages.{s}.blocks.{b}.gamma: encoder.stages.{s}.layers.{b}.layer_scale_parameter
  body.stages.{s}.blocks.{b}.mlp.grn.weight: {name: "encoder.stages.{s}.layers.{b}.grn.weight", shape: [1, 1, 1, -1]}
  body.stages.{s}.blocks.{b}.mlp.grn.bias: {name: "encoder.stages.{s}.layers.{b}.grn.bias", shape: [1, 1, 1, -1]}
