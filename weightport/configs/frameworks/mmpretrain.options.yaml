# The backbones with layer norms, in MMDetection 3 and mmpretrain 1, with the defaults of their constructors.
when:
  swin:
    followed: {model.backbone.pad_small_map: false, model.backbone.out_indices: [0, 1, 2, 3]}
    fixed:
      model.backbone.type: {is: SwinTransformer, means: &other "the backbone {}", refuses: body}
      model.backbone.norm_cfg.type: &layer_norm {is: LN, means: "the norm {}", refuses: body}
      model.backbone.act_cfg.type: &gelu {is: GELU, means: "the activation {}", refuses: body}
      model.backbone.strides: {is: [4, 2, 2, 2], means: stages with other strides, refuses: body}
      model.backbone.qk_scale: null
      model.backbone.patch_norm: true
      model.backbone.out_after_downsample: false
      model.backbone.use_abs_pos_embed: {is: false, means: absolute positions in a Swin, refuses: body}
    harmless: &harmless
      training: [model.backbone.*drop*_rate, model.backbone.convert_weights, model.backbone.layer_scale_init_value]
      shown by the tensors:
        [model.backbone.qkv_bias, model.backbone.*img_size, model.backbone.linear_pw_conv, model.backbone.stem_patch_size]
  convnext:
    followed: {model.backbone.out_indices: -1}
    fixed:
      model.backbone.type: {is: mmpretrain.ConvNeXt, means: *other, refuses: body}
      model.backbone.norm_cfg.type: {<<: *layer_norm, is: LN2d}
      model.backbone.act_cfg.type: *gelu
      model.backbone.gap_before_final_norm: {is: true, or: [false]}
    harmless: *harmless
  convnext detector:
    fixed:
      model.backbone.gap_before_final_norm: {is: false, default: true, means: pooled outputs, refuses: heads}
  vit:
    fixed:
      model.backbone.type:
        {is: mmpretrain.VisionTransformer, or: [mmpretrain.DistilledVisionTransformer], means: *other, refuses: body}
      model.backbone.norm_cfg.type: *layer_norm
      model.backbone.interpolate_mode: bicubic
      model.backbone.layer_cfgs.ffn_type: {is: origin, or: [swiglu_fused]}
    harmless:
      <<: *harmless
      which tokens it hands on: [model.backbone.out_type, model.backbone.out_indices]
