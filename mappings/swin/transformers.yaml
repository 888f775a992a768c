version: 2
include: {swin/hub: ""}
modules:
  body.norm{s}: hidden_states_norms.stage{s+1}
  classifier: classifier
ignore:
  window indices: ["*.attention.self.relative_position_index"]
accepts: {body: [swin]}
conventions: {window_shift: unless-small}
settings:
  layer_norm_eps: layer_norm_eps
  activation: {key: hidden_act, values: {gelu: gelu, gelu-tanh: gelu_pytorch_tanh, quick-gelu: quick_gelu}}
build:
  model_type: swin
  architectures: [SwinModel]
  image_size: $conventions.built_size
  patch_size: $body.patch
  num_channels: $body.in_channels
  embed_dim: $body.stage_widths.0
  depths: $body.blocks
  num_heads: $body.heads
  window_size: $body.window
  mlp_ratio: $body.mlp_ratio
  preprocessor.image_processor_type: ViTImageProcessor
  preprocessor.size.height: $conventions.built_size
  preprocessor.size.width: $conventions.built_size
when:
  classifier:
    include: {swin/hub: swin.}
    adapts: [closing-norm]
    build: {architectures: [SwinForImageClassification], num_labels: $classifier_outputs}
  output-norms:
    body.norm: swin.layernorm
    adapts: [spare-closing-norm]
    conventions: {window_shift: always}
    build: {architectures: [SwinBackbone], out_indices: $body.normed_stages_from_one}
