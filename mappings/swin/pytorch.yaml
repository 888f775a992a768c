version: 2
adapts: [zero-biases]
passes: [buffers]
conventions: {layer_norm_eps: 1.0e-5}
other_bodies:
  the attention of Swin V2: ["*.logit_scale"]
  absolute positions in a Swin: ["*absolute_pos_embed", "*embeddings.position_embeddings"]
