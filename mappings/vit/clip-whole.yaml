version: 2
include: {vit/clip: visual.}
passes: [bare-projection]
ignore:
  CLIP's text tower:
    [transformer.*, token_embedding.*, positional_embedding, ln_final.*, text_projection, text.*, logit_*]
  sizes stored as tensors: [input_resolution, context_length, vocab_size]
conventions: {position_resampling: none, partial_patches: dropped, activation: quick-gelu}
