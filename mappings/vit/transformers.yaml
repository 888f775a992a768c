# The parts that a ViT has decide its class. A model with a head puts its own name before the body's keys.
version: 2
include: {vit/hub-vit: ""}
modules:
  classifier: classifier
ignore:
  the pooler, which pretraining leaves untrained: ["pooler.dense.*", "*.pooler.dense.*"]
  the decoder of masked pretraining: [decoder.*, vit.embeddings.mask_token, deit.embeddings.mask_token]
  CLIP's text tower: [text_model.*, text_projection.*, logit_scale]
  position indices: ["*embeddings.position_ids"]
passes: [buffers]
accepts: {body: [vit]}
adapts: [class-position, token-norm, final-norm]
conventions: {input: minus-one-to-one, layer_norm_eps: 1.0e-12, partial_patches: dropped}
cautions:
  mean: Without its preprocessor_config.json, the mean and std of its class's first weights were assumed.
settings:
  attention_heads: num_attention_heads
  layer_norm_eps: layer_norm_eps
  activation: {key: hidden_act, values: {gelu: gelu, gelu-tanh: gelu_pytorch_tanh, quick-gelu: quick_gelu}}
build:
  model_type: vit
  architectures: [ViTModel]
  image_size: $body.image_size
  patch_size: $body.patch
  num_channels: $body.in_channels
  hidden_size: $body.width
  num_hidden_layers: $body.depth
  intermediate_size: $body.hidden
  preprocessor.image_processor_type: ViTImageProcessor
  preprocessor.size.height: $body.image_size
  preprocessor.size.width: $body.image_size
when:
  no-class-token: {refuses: its ViTs have a class token}
  registers: {adapts: [unit-layer-scale]}
  swiglu: {adapts: [unit-layer-scale, classifier-on-token-and-mean]}
  classifier:
    include: {vit/hub-vit: vit.}
    build: {architectures: [ViTForImageClassification], num_labels: $classifier_outputs}
  mean-too: {adapts: [unit-layer-scale]}
  distilled:
    adapts: [folded-layer-scale]
    conventions: {input: imagenet}
    build: {model_type: deit, architectures: [DeiTModel]}
  distilled classifier:
    include: {vit/hub-vit: deit.}
    build: {architectures: [DeiTForImageClassification]}
  distilled classifier two-classifiers:
    classifier: cls_classifier
    classifier.distilled: distillation_classifier
    build: {architectures: [DeiTForImageClassificationWithTeacher]}
  layer-scale:
    include: {vit/hub-dinov2: ""}
    conventions: {input: imagenet, layer_norm_eps: 1.0e-6}
    build:
      model_type: dinov2
      architectures: [Dinov2Model]
      intermediate_size: null
      mlp_ratio: $body.dinov2_mlp_ratio
      use_swiglu_ffn: $body.swiglu
  layer-scale classifier:
    include: {vit/hub-dinov2: dinov2.}
    adapts: [classifier-on-token-and-mean]
    build: {architectures: [Dinov2ForImageClassification]}
  layer-scale registers:
    conventions: {position_resampling: antialiased}
    build:
      model_type: dinov2_with_registers
      architectures: [Dinov2WithRegistersModel]
      num_register_tokens: $body.registers
  registers classifier: {adapts: [classifier-on-token-and-mean]}
  layer-scale registers classifier:
    include: {vit/hub-dinov2: dinov2_with_registers.}
    build: {architectures: [Dinov2WithRegistersForImageClassification]}
  pre-norm:
    include: {vit/hub-clip: ""}
    adapts: [folded-layer-scale, projection]
    conventions: {activation: quick-gelu}
    build: {model_type: clip_vision_model, architectures: [CLIPVisionModel]}
  pre-norm classifier:
    include: {vit/hub-clip: vision_model.}
    classifier: visual_projection
    build: {architectures: [CLIPVisionModelWithProjection], num_labels: null, projection_dim: $classifier_outputs}
  pre-norm registers: &mixed {refuses: none of its classes has all the parts of this ViT}
  pre-norm distilled: *mixed
  pre-norm swiglu: *mixed
  distilled registers: *mixed
  distilled swiglu: *mixed
