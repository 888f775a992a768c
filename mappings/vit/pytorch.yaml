version: 2
adapts: [zero-biases]
passes: [no-patch-bias]
other_bodies:
  attention pooling, as in SigLIP: [attn_pool.*, "*head.probe"]
  a convolutional stem before its transformer: ["patch_embed.backbone.*", "conv_proj.conv_bn_relu_0.*", "*patch_embeddings.backbone.*"]
  a norm on its patches: [patch_embed.norm.*]
  a hidden layer in its classifier: ["*pre_logits.*"]
cautions:
  mean: >-
    ViTs with these names were trained on different inputs, and ImageNet's mean and std were assumed. For
    Google's weights (augreg, orig) add --input minus-one-to-one.
when:
  pre-norm:
    conventions:
      input: {order: RGB, range: 1, mean: [0.48145466, 0.4578275, 0.40821073], std: [0.26862954, 0.26130258, 0.27577711]}
      layer_norm_eps: 1.0e-5
    cautions:
      mean: CLIP's mean and std were assumed. Some CLIPs take ImageNet's, or --input minus-one-to-one.
      activation: OpenAI's CLIPs need --set activation=quick-gelu, and most of OpenCLIP's --set activation=gelu.
