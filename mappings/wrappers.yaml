# What training code puts around a network. Any other prefix is found by matching the tables.
version: 1
# Removed wherever they stand in a key: data parallelism, torch.compile, activation checkpointing, FSDP.
transparent: [module, _orig_mod, _checkpoint_wrapped_module, _fsdp_wrapped_module]
# Where a file holds several networks, the one that its authors evaluate or publish.
preferred: [state_dict_ema, model_ema, ema, ema_model, teacher, encoder_q, base_encoder]
# mmengine keeps the averaged weights in state_dict, and the raw ones in ema_state_dict.
avoided: [ema_state_dict, student, encoder_k, momentum_encoder]
# Training state too, where such a key holds a single number.
scores: [best*, "*loss*", "*acc*", "*score*", "*metric*", "*epoch*", "*step*", "iter*", lr]
# For keys that no table reads. Patterns see the full path with a dot in front.
ignore:
  training state:
    - "*.optim*.*"
    - "*.opt_state*"
    - "*.state.[0-9#]*.*"  # an optimizer's, under any name
    - "*.param_groups.*"
    - "*scheduler*"
    - "*[._]scaler*"
    - "*.trainer.*"
    - "*.message_hub.*"
    - "*.callbacks.*"
    - "*.loops.*"
    - "*rng*"
    - "*.global_step"
    - "*.loss"
    - "*.n_averaged"
    - .ema_state_dict.steps
  self-supervised heads:
    - "*.queue"
    - "*.queue_ptr"
    - "*encoder*.fc.[0-9].*"
    - "*.projection_head.*"
    - "*.projector.*"
    - "*.prototypes.*"
    - "*.predictor.[0-9].*"
    - "*.head.mlp.*"
    - "*.head.last_layer.*"
    - .dino_loss.*

# The tables in a family's folder are tried only on a file that has one of these in some key.
hints:
  vit: [attn., attention.]
  swin: [attn., attention.]
  convnext: [dwconv., conv_dw., depthwise_conv., .block.5.]
