version: 2
include: {convnext/hub: ""}
modules:
  body.norm{s}: hidden_states_norms.stage{s+1}
  classifier: classifier
accepts: {body: [convnext]}
settings:
  activation: {key: hidden_act, values: {gelu: gelu, gelu-tanh: gelu_pytorch_tanh, quick-gelu: quick_gelu}}
build:
  model_type: convnext
  architectures: [ConvNextModel]
  num_channels: $body.in_channels
  depths: $body.blocks
  hidden_sizes: $body.stage_widths
  layer_norm_eps: 1.0e-6  # of the norm after pooling; the others have this one built in
when:
  norm-before-pool: {adapts: [closing-norm]}
  convnext-v2:
    build: {model_type: convnextv2, architectures: [ConvNextV2Model]}
  convnext-v1 classifier:
    include: {convnext/hub: convnext.}
    build: {architectures: [ConvNextForImageClassification], num_labels: $classifier_outputs}
  convnext-v2 classifier:
    include: {convnext/hub: convnextv2.}
    build: {architectures: [ConvNextV2ForImageClassification], num_labels: $classifier_outputs}
  convnext-v1 output-norms:
    build: {architectures: [ConvNextBackbone], out_indices: $body.normed_stages_from_one}
  convnext-v2 output-norms:
    build: {architectures: [ConvNextV2Backbone], out_indices: $body.normed_stages_from_one}
