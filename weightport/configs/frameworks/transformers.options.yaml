# config.json and preprocessor_config.json of the classes with layer norms. A ResNet's are checked in Python.
counts: [nothing]
when:
  vit: &shared
    counts: ["*"]
    fixed:
      model_type:
        is: vit
        or: [deit, vit_mae, vit_msn, dinov2, dinov2_with_registers, clip, clip_vision_model, swin, convnext, convnextv2]
        means: "the class {}, which weightport does not know"
      use_absolute_embeddings: {is: false, means: absolute positions in a Swin, refuses: body}
      interpolate_offset: 0
      do_flip_channel_order: false
    harmless:
      shown by the tensors:
        [image_size, patch_size, num_channels, hidden_size*, num_hidden_layers, intermediate_size, mlp_ratio, qkv_bias,
         use_swiglu_ffn, use_mask_token, num_register_tokens, embed_dim, depths, num_heads, num_layers, num_stages,
         window_size, projection_dim, num_labels, path_norm, patch_norm]
      training: ["*dropout*", drop_path_rate, initializer_*, layerscale_value, layer_scale_init_value, gradient_checkpointing]
      masked pretraining: [decoder_*, mask_ratio, norm_pix_loss, encoder_stride]
      which outputs it hands on:
        [out_features, out_indices, stage_names, apply_layernorm, reshape_hidden_states, output_*, return_dict*, pooler_*]
      the text tower: [text_config*, logit_scale_init_value]
      a copy of the image tower's section: [vision_config_dict*, vision_config.model_type]
      read by no class: [interpolate_antialias]
      records:
        [_*, "*._*", architectures, "*transformers_version", "*dtype", id2label, label2id, problem_type, finetuning_task,
         weightport, "*_processor_type", feature_extractor_type, processor_class]
      # Older releases wrote the defaults of every model into each section.
      defaults of text generation, and of other models:
        ["*_token_id", "*_length", "*_penalty", "*beam*", "*_ngram_size", "*suppress_tokens", bad_words_ids, do_sample,
         early_stopping, temperature, top_?, typical_p, num_return_sequences, remove_invalid_values, prefix, is_*decoder,
         add_cross_attention, cross_attention_hidden_size, chunk_size_feed_forward, task_specific_params, tie_*,
         tokenizer_class, torchscript, use_bfloat16, tf_legacy_loss, pruned_heads]
      a body takes images of any size:
        [size, size.*, crop_*, do_resize, do_center_crop, resample, do_convert_rgb, default_to_square]
      followed through the mean and std: [do_normalize, do_rescale, rescale_factor]
  swin: *shared
  convnext: *shared
  # It sets only the norm after pooling. Between these two values, the logits move by less than 1e-5.
  convnext not-vit:
    fixed: {layer_norm_eps: {is: 1.0e-12, or: [1.0e-6]}}
